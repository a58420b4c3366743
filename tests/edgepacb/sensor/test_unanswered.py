"""When frames are sent to a broker again."""

from edgepacb.sensor.unanswered import Unanswered


def three_messages():
    unanswered = Unanswered()
    for number in range(3):
        unanswered.sent(number, [2 * number, 2 * number + 1], now=0)
    return unanswered


def test_an_answer_shows_that_earlier_messages_were_lost():
    unanswered = three_messages()
    unanswered.answered(1, [2, 3], now=1)
    assert unanswered.due == {0, 1}
    unanswered.answered(0, [0, 1], now=1)
    assert not unanswered.due


def test_an_answer_to_an_earlier_run_shows_nothing():
    unanswered = three_messages()
    unanswered.answered(70, [2, 3], now=1)
    assert not unanswered.due


def test_silence_costs_one_frame_ever_more_seldom():
    unanswered, probes = three_messages(), []
    for now in range(800):
        unanswered.probe_if_silent(now)
        if unanswered.due:
            probes.append((now, *unanswered.due))
            unanswered.sent(3 + now, [0], now)
    assert probes == [(now, 0) for now in (10, 30, 70, 150, 310, 550, 790)]
    unanswered.answered(793, [0], now=800)
    assert unanswered.due == {1, 2, 3, 4, 5}
