"""The functions that are copied into exported code, as they stand here. Nothing calls them here.

They use numpy, scipy and each other, and their text is ASCII. Some modules have functions of the
same names: ``source.py`` takes the versions that suit the model, and only those that are called.
It also chains the stages of the search, each of which calls the next as ``following``.
"""
