"""The factorisations, one a file. ``choice.factorise`` picks among them."""
