"""Text that brings a prompt up to a depth. It is made-up code and prose, and never one passage repeated.

A drafter that looks up n-grams would find repeated filler again, and seem far better than it is.
"""

import random
import re

_WORDS = {
    "who": "the ferryman,a young surveyor,our neighbour,the night nurse,an old printer,the mayor,a travelling dentist,"
    "her cousin,the station master,a geologist,the baker's son,one witness,the new teacher,a retired judge,the cook",
    "did": "repaired,measured,sold,sketched,forgot,borrowed,hid,described,painted,weighed,followed,returned,inspected,"
    "ordered,lost,admired,counted,moved,opened,questioned,carried,copied",
    "which": "cracked,enormous,borrowed,silent,green,unfinished,costly,narrow,foreign,damp,famous,crooked,spare,heavy,"
    "ancient,bright,missing,ordinary,wooden,second",
    "thing": "ledger,telescope,bridge,violin,harvest,engine,map,staircase,lantern,contract,orchard,compass,kettle,"
    "timetable,parcel,fence,clock,recipe,boat,letter,pump,carpet,bell,garden",
    "where": "behind the mill,on the coast road,at the winter market,under the viaduct,in the reading room,upstairs,"
    "near the quarry,across the river,outside the court,at the last stop,beside the canal,in the valley",
    "when": "before dawn,that autumn,after the flood,on Tuesday,years later,during the strike,by noon,last spring,"
    "once the rain stopped,at closing time,within a week,long after midnight",
    "why": "because,although,so that,while,until,unless,just as,even if",
    "verb": "load,merge,parse,score,filter,resize,encode,flush,split,rank,check,sample,index,render,retry,trim",
    "name": "rows,buffer,weights,config,offset,tokens,queue,header,total,limit,cache,path,frame,batch,node,result",
    "sign": "+,-,*,//,%",
    "test": "<,>,==,!=,<=,>=",
}
_CHOICES = {slot: words.split(",") for slot, words in _WORDS.items()} | {"n": [str(n) for n in range(2, 100)]}
_SENTENCES = (
    "<who> <did> the <which> <thing> <where>, <why> <who> had <did> it <when>.",
    "<when>, <who> <did> <n> of them <where>.",
    "nobody <where> knew who had <did> the <thing>, or why it was so <which>.",
    "the <thing> was <which>, and <who> <did> it <when>.",
    "had <who> really <did> the <which> <thing> <when>?",
    "<why> the <thing> seemed <which>, <who> <did> another <where>.",
)
_STATEMENTS = (
    "<name> = <verb>(<name>, <name>=<n>)",
    "if len(<name>) <test> <n>:\n        return <name>.<verb>()",
    "for <name> in <verb>_<name>(<name>):\n        <name>.append(<name> <sign> <n>)",
    "<name>[<n>] = <name> <sign> <name>.<name>",
    "# <verb> the <name> before the <name>",
    "while <name> <test> <name>:\n        <name> = <verb>(<name>)",
)
_HEAD = "def <verb>_<name>(<name>, <name>_<name>):"
_SLOT = re.compile(r"<(\w+)>")
_LINES = 3


def padding(characters: int, seed: str) -> str:
    """Returns that much text. Its passages are short, so that any stretch has about as many tokens as any other."""
    chance = random.Random(seed)

    def written(pattern: str) -> str:
        return _SLOT.sub(lambda slot: chance.choice(_CHOICES[slot[1]]), pattern)

    passages = []
    size = 0
    while size < characters:
        prose = " ".join(written(one).capitalize() for one in chance.sample(_SENTENCES, _LINES))
        code = "\n    ".join(map(written, [_HEAD, *chance.sample(_STATEMENTS, _LINES)]))
        passages.append(f"{prose}\n\n{code}\n\n")
        size += len(passages[-1])
    return "".join(passages)[: max(0, characters)]
