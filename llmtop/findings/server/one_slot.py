"""The next step where more slots would help, and Ollama will not give them."""

from llmtop.model.launches.launch import Launch

ONE_SLOT_ONLY = "Ollama gives this architecture one slot, whatever it is set to; llama-server can give it more."


def has_one_slot_only(launch: Launch) -> bool:
    """Versions differ in which architectures they hold to one slot, so a launch that has more is believed."""
    facts = launch.facts
    return bool(facts.one_slot_only) and (facts.slots or 1) == 1
