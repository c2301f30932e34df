"""llmtop demo"""

from argparse import Namespace

from llmtop.commands.screen import run_maker, show, take_terminal
from llmtop.feeds import DemoFeed


def run(arguments: Namespace) -> int:
    feed = DemoFeed(run_maker(arguments)())
    take_terminal()
    return show(feed, arguments)
