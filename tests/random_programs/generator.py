"""Draws programs and their layouts. A step's seed stands for its details, such as its sizes."""

from hypothesis import HealthCheck, Phase, given, seed, settings, strategies as st

KINDS = (
    *["messages"] * 5,
    *["collective"] * 8,
    *["derive", "burst"] * 3,
    *["overlap"] * 2,
    *["shift", "cancel", "flood", "free", "window", "window_burst"],
)


def steps(kinds):
    return st.fixed_dictionaries(
        {
            "kind": st.sampled_from(kinds),
            "comm": st.integers(0, 7),
            "seed": st.integers(0, 2**32),
            # How many later steps start before this one's requests are completed.
            "overlap": st.sampled_from([0, 0, 1, 2, 5, 12]),
        }
    )


def programs(ranks, processes, kinds):
    owners = st.lists(st.integers(0, processes - 1), min_size=ranks, max_size=ranks)
    return st.fixed_dictionaries(
        {
            "counts": owners.map(lambda drawn: [drawn.count(p) for p in range(processes)]),
            "spinning": st.sampled_from([True, True, False]),
            "progress_thread": st.sampled_from([None, False, True]),
            "delays": st.sampled_from([0.05, 0, 0.01, 0.3]),
            "steps": st.lists(steps(kinds), min_size=12, max_size=40),
        }
    )


def draw_programs(number, count, ranks, processes, kinds=KINDS):
    """The `count` programs that belong to the seed `number`."""
    drawn = []

    @seed(number)
    @settings(
        max_examples=count + 1,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(programs(ranks, processes, kinds))
    def collect(program):
        drawn.append(program)

    collect()
    del drawn[0]  # always the simplest one
    for index, program in enumerate(drawn):
        for position, step in enumerate(program["steps"]):
            step["seed"] = f"{number}.{index}.{position}.{step['seed']}"  # hypothesis repeats
    return drawn
