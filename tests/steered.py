"""A steered camera with no sockets and no clock: its sensor, its link and its ledger, in one call for each frame."""

import random
from collections import Counter

from edgepacb.codecs.exact import encode_exact
from edgepacb.codecs.video.stillness import Stillness
from edgepacb.policy import sigma_code
from edgepacb.protocol import messages as m
from edgepacb.protocol.ticks import Ticks, look_policy
from edgepacb_server.bounds.ledger import Ledger, Promise
from edgepacb_server.bundle.receiving import OpenFrame, Receiver
from edgepacb_server.steering.camera import SteeredCamera
from edgepacb_server.steering.sight import Instant
from edgepacb_server.steering.tuning import learn


class Rig:
    def __init__(self, bundle, seed=0):
        self.bundle, self._coin = bundle, random.Random(seed).random
        self.camera, self._ticks = SteeredCamera(bundle, self._coin), Ticks()
        self._stillness = Stillness(bundle.policy.spec)
        self.spent = Counter()  # payload, audits, looks, frames
        self.late = []  # capture times
        self._receiver = self._ledger = None

    def send(self, frame, at):
        """The answer that is served."""
        camera, seq, spec = self.camera, self.spent["frames"], self.bundle.policy.spec
        if not self._receiver or self._receiver.policy != camera.policy:
            self._receiver, self._stream = Receiver(camera.policy), camera.policy.codec.stream()
        moment, motion = Instant("00", seq, at), self._stillness.see(frame, round(1000 * at))
        if motion.tick:
            self._ticks.keep(b"\0", seq, frame, spec, still=motion.still)
        payload, sigma2, exact = next(self._receiver.policy.pieces(frame, self._stream))
        arrived, verdict = self._judged(self._receiver, payload, sigma_code(sigma2), exact)
        camera.see(moment, motion, payload, arrived, verdict)
        self.spent.update(frames=1, payload=len(payload))
        task = self.bundle.predictor.task
        if not (motion.still and task.is_empty(verdict.answer)) and self._is_audited(seq):
            arrived.receive_original(original := encode_exact(frame, spec))
            withheld, [verdict] = verdict, self.bundle.judge([arrived])
            self._ledger.settle(seq, flipped := task.flipped(withheld.answer, verdict.answer))
            camera.audited(arrived, verdict, len(original), flipped=flipped)
            self.spent.update(audits=len(original))
        camera.answered(moment, motion, served := self.bundle.predictor.served(verdict.answer, None))
        while camera.errands:
            self._run(camera.errands[0])
        if camera.recording and camera.recording.full:
            camera.adopt(learn(self.bundle, camera.recording))
        return served

    def _is_audited(self, seq):
        goal = self.bundle.goal
        if not self._ledger or self._ledger.promise.slack != self.camera.slack:
            self._ledger = Ledger(Promise(goal.eta, goal.delta, self.camera.slack))
        return self._ledger.draw(seq, goal.eta, self._coin())

    def _run(self, errand):
        if (part := self._ticks.fetch(m.Fetch(0, errand.what, b"\0", errand.moment.seq)).part) is None:
            self.camera.give_up(errand)
            return
        self.spent.update(audits=len(part.payload), looks=errand.what == "look")
        if self.camera.fetched(errand, *self._judged(Receiver(look_policy(self.bundle.policy.spec)), *part)):
            self.late.append(errand.moment.at)

    def _judged(self, receiver, *piece):
        (frame := OpenFrame(receiver)).receive(*piece)
        return frame, self.bundle.judge([frame])[0]
