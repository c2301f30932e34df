"""The month of a journal's stamp, which journalctl prints in the reader's locale."""

import functools
import re

# How each month's short name starts in the commoner locales. French tells June from July by a fourth letter.
_STARTS = (
    "jan ene gen sty led oca tammi янв січ",
    "feb fév fev lut úno şub helmi фев лют",
    "mar mär mrt maa bře мар бер",
    "apr avr abr ápr kwi dub nis huhti апр кві",
    "may mai mag mei maj máj kvě touko мая май тра",
    "jun juin giu jún cze čen haz kesä июн чер",
    "jul juil lug júl lip čec tem heinä июл лип",
    "aug aoû ago agu sie srp ağu elo авг сер",
    "sep set sze wrz zář eyl syys сен вер",
    "oct okt ott out paź říj eki loka окт жов",
    "nov lis kas marras ноя лис",
    "dec dez déc dic des gru pro ara joulu дек гру",
)
_MONTHS = {start: month for month, starts in enumerate(_STARTS, 1) for start in starts.split()}


@functools.lru_cache(maxsize=64)
def month_number(name: str) -> int:
    """Returns a month's number, from its name.

    A name that we do not know is January, as for a stamp with no date: it has every day, so times still add up.
    """
    if digits := re.search(r"\d+", name):
        return int(digits[0])
    start = max(filter(name.lower().startswith, _MONTHS), key=len, default="jan")
    return _MONTHS[start]
