"""Make a key pair: NAME.key, which stays on its machine, and NAME.pub, which goes to the other end."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", type=Path, help="such as `server` or `keys/gate-camera`")


def run(args: argparse.Namespace) -> int:
    from edgepacb.net import keys  # here, so that --help does not load ZeroMQ

    stem = args.name.with_suffix("") if args.name.suffix in (".key", ".pub") else args.name
    stem.parent.mkdir(parents=True, exist_ok=True)
    secret, public = keys.generate(stem)
    print(f"{secret}  secret: give it to --key on this machine, and to no one else")
    print(f"{public}  public: a sensor's goes in the server's --allow folder, a server's to each agent's --server-key")
    return 0
