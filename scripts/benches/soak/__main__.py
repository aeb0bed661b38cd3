"""Rotates every kind of certificate under traffic and faults. Exits 1 if a target is missed."""

import argparse
import os
import shutil
import signal
import sys
import time
from pathlib import Path

from common import LAB, PROJECT

from . import workloads
from .run import Soak

LOGS: Path = PROJECT / "target/soak"
# In each half.
LEAVES: int = 2500
CAS: int = 6
# In all, for a run that is not shortened.
LEAST_LEAVES: int = 2000
LEAST_CAS: int = 50


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/soak", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="of the faults' moments and victims (default: 1)")
    parser.add_argument("--leaves", type=int, default=LEAVES, help=f"leaf rotations in each half (default: {LEAVES})")
    parser.add_argument("--cas", type=int, default=CAS, help=f"rotations of each CA in each half (default: {CAS})")
    parser.add_argument("--no-bridge", action="store_true", help="without the bridge, which can hide an early gate")
    return parser.parse_args()


def main() -> int:
    options, began = read_options(), time.monotonic()
    sys.stdout.reconfigure(line_buffering=True)
    try:
        soak = Soak(workloads.build(has_bridge=not options.no_bridge), options)
        # Ctrl-C still gives the tables.
        signal.signal(signal.SIGINT, lambda *_: soak.missed.append("it was interrupted"))
        soak.run()
    finally:
        shutil.rmtree(LOGS, ignore_errors=True)
        shutil.copytree(LAB / "log", LOGS, ignore_dangling_symlinks=True)
        print(f"The logs are in {os.path.relpath(LOGS, PROJECT)}; see soak.log and slow.log.")
    leaves, cas, minutes = soak.leaves(), soak.ca_rotations.total(), (time.monotonic() - began) / 60
    print(f"In all: {leaves} leaf and {cas} CA rotations, and {soak.faults.done.total()} faults, in {minutes:.0f} min.")
    if options.leaves < LEAVES or options.cas < CAS:
        print("This run was shortened, so those totals are not judged.")
    elif leaves < LEAST_LEAVES or cas < LEAST_CAS:
        soak.missed.append(f"a full run has at least {LEAST_LEAVES} leaf and {LEAST_CAS} CA rotations")
    for miss in soak.missed:
        print("MISSED:", miss)
    return bool(soak.missed)


sys.exit(main())
