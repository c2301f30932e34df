"""llmtop demo"""

from argparse import Namespace

from llmtop.commands.screen import run_maker, show, take_terminal
from llmtop.playback.demo import DemoPlayback


def run(arguments: Namespace) -> int:
    feed = DemoPlayback(run_maker(arguments)())
    take_terminal()
    return show(feed, arguments)
