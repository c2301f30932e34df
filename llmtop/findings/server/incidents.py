"""Things that happened at one moment, as the rules look back on them."""

from llmtop.findings.episodes import HOLD_S
from llmtop.findings.finding import Verdict
from llmtop.model.incidents import Episode, Topic
from llmtop.model.server import Server

# Something that happened at one moment stays open this long, so that it is seen.
LINGER_S = 120.0


def current_episode(server: Server, topic: Topic) -> Episode | None:
    """Ends an episode only when its finding closes, so that the next finding counts none of it again."""
    episode = server.incidents.episodes.get(topic)
    if episode is None:
        return None
    now = server.now
    age = server.busy_seconds - episode.latest_at.busy_s if now is None else now - episode.latest_at.time
    if age <= LINGER_S:
        episode.told_at = now
        return episode
    if now is None or episode.told_at is None or now - episode.told_at >= HOLD_S:
        del server.incidents.episodes[topic]
    return None


def dated(verdict: Verdict, episode: Episode) -> Verdict:
    """With the episode's times and cost."""
    return verdict._replace(since=episode.began, latest_at=episode.latest_at.time, cost_s=episode.cost_s)
