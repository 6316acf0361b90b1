from stoker.measure.bench import sampled


def test_each_sample_is_held_against_the_limit_around_it():
    """The machine's speed drifts by a factor of four, and the model keeps 80% of it."""
    rates = iter([100, 150, 200, 300, 400, 250, 100])
    speed = sampled("generation", 3, lambda: 0.8 * next(rates) / 10, 3, (lambda: next(rates), 10))
    assert (speed.limits, speed.share) == ([150, 300, 250], 0.8)
