import pytest

from puffer.experience.window import StalenessBuffer


def holding(versions, **options):
    buffer = StalenessBuffer(max_staleness=2, **options)
    for index, version in enumerate(versions):
        buffer.add(version, f"{'abcdef'[index]}{version}")
    return buffer


def test_age_k_is_kept_and_k_plus_one_evicted():
    buffer = holding([2, 3])
    assert buffer.sample(1, trainer_version=5) == ["b3"]
    assert (buffer.take_evicted(), buffer.take_evicted(), len(buffer)) == (["a2"], [], 0)


def test_both_orders():
    assert holding([4, 3, 5, 4]).sample(3, 5) == ["c5", "d4", "a4"]
    assert holding([4, 3, 5, 4], freshest_first=False).sample(3, 5) == ["a4", "b3", "c5"]


def test_older_segments_in_the_window_make_a_batch():
    assert holding([3, 3]).sample(2, 5) == ["b3", "a3"]


def test_it_gives_a_whole_batch_or_nothing_and_consumes_it():
    buffer = holding([0, 5, 5, 5])
    assert (buffer.sample(4, 5), len(buffer)) == (None, 3)
    assert (buffer.sample(2, 5), buffer.queued(), buffer.sample(2, 5)) == (
        ["d5", "c5"],
        ["b5"],
        None,
    )


def test_a_future_version_is_refused():
    with pytest.raises(ValueError, match="version 6"):
        holding([5, 6]).sample(1, 5)
