"""The size of a team, on a machine of known clocks."""

from puffer.system.crowding import Clocks, Crowding


class Machine:
    def __init__(self, threads):
        self.now = self.ran = self.queued = 0.0
        self.size = threads
        self.crowding = Crowding(
            threads, Clocks(lambda: self.now, lambda: self.ran, lambda: self.queued)
        )

    def sizes(self, seconds, free_cores, ready=1.0):
        """At each hundredth of a second. `ready` is the share of the team that wants a core."""
        seen = []
        for _ in range(round(100 * seconds)):
            running = min(self.size * ready, free_cores)
            self.now += 0.01
            self.ran += 0.01 * running
            self.queued += 0.01 * (self.size * ready - running)
            self.size = self.crowding.team_size()
            seen.append(self.size)
        return seen


def test_a_team_shrinks_to_the_free_cores_and_grows_back():
    machine = Machine(8)
    assert set(machine.sizes(5, free_cores=8)) == {8}
    crowded = machine.sizes(60, free_cores=3)
    assert crowded.count(3) > 0.98 * len(crowded)
    assert set(machine.sizes(20, free_cores=8)[-300:]) == {8}
    machine.sizes(0.3, free_cores=1)
    assert machine.size == 1 and machine.sizes(0.6, free_cores=8)[-1] == 8


def test_threads_that_only_sleep_are_kept():
    assert set(Machine(4).sizes(5, free_cores=4, ready=0.3)) == {4}
