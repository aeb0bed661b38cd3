"""One round of the upgrade test, on a host and in the cluster at once. Exits 1 if a target is missed."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

from common import LAB, PROJECT

from .cluster import Cluster
from .host import Host
from .site import Round
from .story import Story


def main(name: str) -> int:
    stage, values, bridge = name.split("/")
    round_ = Round(stage, values, bridge == "on")
    stories = [Story(Host(round_)), Story(Cluster(round_))]
    print(f"\nRound {name}", flush=True)
    with ThreadPoolExecutor() as pool:
        list(pool.map(Story.tell, stories))

    for story in stories:
        if story.tally:
            story.tally.show()
    logs = PROJECT / "target/upgrade" / name.replace("/", "-")
    shutil.rmtree(logs, ignore_errors=True)
    shutil.copytree(LAB / "log", logs, ignore=shutil.ignore_patterns("audit*"), ignore_dangling_symlinks=True)
    print(f"\nThe logs are in {os.path.relpath(logs, PROJECT)}; upgrade.log has each phase and failure.")
    misses = [f"{story.site.name}: {miss}" for story in stories for miss in story.misses()]
    for miss in misses:
        print("MISSED:", miss)
    return bool(misses)


sys.exit(main(sys.argv[1]))
