"""Large steps, which are followed with few runs whatever the ends have needed."""

from simulated import QUIET, History, Lab, Machine, blamed, replay

from bisector.strategy import Costs, Observation, Search, Settings

NOISY = Machine(jitter=0.05)
CHEAP = Costs(0, 1)


def until_the_first_culprit(lab):
    engine = Search(lab.history.n, Settings())
    while not engine.outcome().culprits:
        index = engine.next(lab.costs())
        lab.built.add(index)
        engine.tell(lab.run(index))
    return engine


def runs_before_the_first_cut(lab):
    return next(at for at, run in enumerate(lab.journal) if 0 < run.index < lab.history.n - 1)


def test_a_large_step_is_followed_before_close_ends_are_settled_unless_builds_are_dear():
    def waited(build_seconds):
        history = History(64, {20: 0.6, 50: 1.55})
        labs = [Lab(history, NOISY, seed, build_seconds, 10) for seed in range(6)]
        assert all(blamed(until_the_first_culprit(lab).outcome()) == [[20]] for lab in labs)
        return sum(map(runs_before_the_first_cut, labs))

    assert waited(30) < 0.7 * waited(30_000)


def test_that_look_is_at_the_middle_wherever_the_suspects_lie():
    def first_cut(history, seed):
        engine = Search(65, Settings(), weights=[float(at == 5) for at in range(65)])
        lab = Lab(history, NOISY, seed, 30, 10)
        while (index := engine.next(lab.costs())) in (0, 64):
            engine.tell(lab.run(index))
        return index

    assert 32 in {first_cut(History(65, {20: 0.6, 50: 1.55}), seed) for seed in range(6)}
    assert first_cut(History(65, {5: 0.5}), 0) in (4, 5)


def test_a_step_that_was_followed_is_no_verdict_if_the_ends_prove_level():
    lab = Lab(History(64, {20: 0.6, 40: 1.25, 50: 1 / 0.75}), Machine(jitter=0.03), 1, 30, 10)
    engine = Search(64, Settings())
    for good, bad in [(100, 93), (96, 95), (104, 94), (97, 92)]:  # by bad luck
        engine.tell(Observation(0, good, 0))
        engine.tell(Observation(63, bad, 0))
    followed = []
    while (index := engine.next(Costs(30, 10))) is not None:
        engine.tell(lab.run(index))
        followed += blamed(engine.outcome())
    assert [20] in followed
    assert (engine.outcome().verdict, engine.outcome().culprits) == ("no_regression", [])


def test_single_runs_still_do_after_the_ends_have_had_several():
    lab = Lab(History(64, {20: 0.1}), QUIET)
    engine = replay(64, [lab.run(index) for index in (63, 63, 0, 63, 0, 0, 63)])
    lab.journal.clear()
    while (index := engine.next(CHEAP)) is not None:
        engine.tell(lab.run(index))
    assert blamed(engine.outcome()) == [[20]]
    assert len(lab.journal) == 6 + 7


def test_two_builds_leave_nothing_unexplained():
    outcome = Lab(History(2, {1: 0.1}), NOISY, build_seconds=0).search()
    assert outcome.ends.change == outcome.culprits[0].change


def test_weights_are_asked_for_after_the_look_and_for_the_half_with_the_step():
    def asked(history, seed):
        engine, lab = Search(65, Settings()), Lab(history, NOISY, seed, 30, 10)
        while not (span := engine.to_guide(lab.costs())):
            engine.tell(lab.run(engine.next(lab.costs())))
        return span

    assert (0, 32) in {asked(History(65, {20: 0.6, 50: 1.55}), seed) for seed in range(6)}
    assert asked(History(65, {5: 0.5}), 0) == (0, 64)


def test_noise_that_is_known_already_shortens_the_proof_only_if_it_is_small():
    def runs(repeats):
        engine, lab = Search(2, Settings()), Lab(History(2, {1: 0.7}), QUIET)
        engine.recall(repeats)
        while (index := engine.next(CHEAP)) is not None:
            engine.tell(lab.run(index))
        assert blamed(engine.outcome()) == [[1]]
        return len(lab.journal)

    assert runs([0.01, -0.02] * 15) < runs([]) < runs([0.3, -0.4] * 15)
