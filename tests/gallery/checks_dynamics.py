"""The stories about differential equations."""


def errors_in_standard_errors(fit, true):
    return [abs(fit.params[name] - value) / fit.stderr[name] for name, value in true.items()]


def check_epidemic(namespace):
    assert max(errors_in_standard_errors(namespace["fit"], namespace["true"])) < 3
    ahead, later = namespace["ahead"], namespace["whole"]["sick"][25:]
    assert (abs(ahead.value - later) < 3 * (ahead.stderr**2 + ahead.value) ** 0.5).all()
    assert later.argmax() > 2


def check_heated_room(namespace):
    assert max(errors_in_standard_errors(namespace["fit"], namespace["true"])) < 3
    assert max(errors_in_standard_errors(namespace["exact"], namespace["true"])) > 4
    assert abs(namespace["fit"].sigma["inside"] - 0.15) < 0.05
