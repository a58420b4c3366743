import pytest

from edgepacb.protocol.liveness import KEEPALIVE, PATIENCE, Liveness, SilenceError
from edgepacb.protocol.messages import Ping

CALM = Ping(0, 0)


def test_a_frame_a_minute_needs_no_ping():
    liveness = Liveness(0, PATIENCE)
    for second in range(600):
        if second % 60 == 0:
            liveness.sent(50, second)
            liveness.heard(second)
        assert not liveness.wants_ping(second, False, CALM)


def test_an_idle_link_is_pinged_once_and_then_given_up():
    liveness = Liveness(0, PATIENCE)
    assert [liveness.wants_ping(KEEPALIVE + late, False, CALM) for late in (0, 1, 2, PATIENCE)] == [0, 1, 0, 0]
    with pytest.raises(SilenceError):
        liveness.wants_ping(KEEPALIVE + PATIENCE + 2, False, CALM)


def test_a_large_message_and_the_sensors_own_work_buy_patience():
    liveness = Liveness(0, PATIENCE)
    liveness.sent(100_000, 0)
    liveness.excuse(50, 50)
    assert liveness.wants_ping(150, True, CALM)
    with pytest.raises(SilenceError):
        liveness.wants_ping(151 + PATIENCE, True, CALM)


def test_a_changed_backlog_is_reported_but_not_at_once():
    liveness = Liveness(0, PATIENCE)
    assert [liveness.wants_ping(second, False, Ping(9, 0)) for second in (1, 6)] == [False, True]
