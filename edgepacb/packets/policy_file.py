"""The policy as a file, for sensors that cannot fetch it. It holds nothing of the model."""

from pathlib import Path

from edgepacb.errors import InputError
from edgepacb.packets.packet import require_one_round
from edgepacb.policy import Policy
from edgepacb.storage.files import FileFormat, spare_other_kinds

POLICY_FILE = FileFormat("policy", 2)  # version 1 had no fixed length, and is otherwise the same


def save_policy(path: Path, policy: Policy) -> None:
    spare_other_kinds(path, POLICY_FILE.name)
    POLICY_FILE.save(path, {"policy": policy.pack()})


def load_policy(path: Path) -> Policy:
    """A policy that this installation can follow, one packet a frame."""
    if FileFormat("bundle", 0).recognises(path):
        raise InputError(f"{path} is a bundle; make its policy with `edgepacb export {path} -o POLICY`")
    fields = POLICY_FILE.load(path)
    try:
        policy = Policy.unpack(fields.get("policy"))
        require_one_round(policy)
        policy.check_installation()
    except InputError as error:
        raise InputError(f"cannot use {path}: {error}") from None
    return policy
