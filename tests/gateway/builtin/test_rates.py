from pinfold_reconciler.gateway.builtin.core.rates import Rates


def spend_all(rates, now, per_minute=6):
    spent = 0
    while not rates.wait("key", per_minute, now):
        rates.spend("key", per_minute, now)
        spent += 1
    return spent


def test_an_allowance_refills_evenly_and_never_exceeds_a_minutes_worth():
    rates = Rates()
    assert [spend_all(rates, now) for now in (0, 9, 10, 30, 3600)] == [6, 0, 1, 2, 6]
    assert rates.wait("key", 6, 3603.5) == 7


def test_only_a_full_bucket_is_forgotten():
    rates = Rates()
    spend_all(rates, 0, per_minute=1)
    rates.forget_idle(59)
    assert rates.wait("key", 1, 59) == 1
