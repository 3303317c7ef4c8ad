"""The subjects that a caption may name only if they were seen, and the words that name them."""

from collections.abc import Mapping
from dataclasses import dataclass

PERSON, ANIMAL = "person", "animal"
VEHICLES = ("bicycle", "car", "motorcycle", "bus", "truck", "train", "boat", "airplane")
SPECIES = ("cat", "dog", "bird", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe")
LABELS = (PERSON, *VEHICLES, *SPECIES, ANIMAL, "package")  # those of the built-in models

_ROLES = """adult student teacher soldier chef worker pedestrian officer singer reporter cyclist
    driver customer shopper player actor anchor artist athlete coach commentator contestant dancer
    doctor host individual journalist judge musician narrator performer politician presenter rider
    speaker surfer skier skateboarder snowboarder swimmer wrestler human biker batter rapper
    comedian newscaster guitarist scientist fighter climber tourist passenger cook gamer
    interviewer instructor professor president celebrity goalkeeper runner boxer gymnast"""
_PLURAL_ROLES = "people persons crowd crowds couple family audience band team teams friends folks"
# Words that tell someone's sex or age, with the plain words that can stand in for them.
_SEX_AND_AGE = {
    "person": """man woman boy girl child kid baby toddler guy lady gentleman male female teenager
        teen actress mother father mom dad businessman policeman""",
    "people": """men women boys girls children kids babies toddlers guys ladies gentlemen males
        females teenagers teens""",
    "": "he she his her him himself herself young old elderly",
}
PLAIN_WORDS = {word: plain for plain, words in _SEX_AND_AGE.items() for word in words.split()}
_WILD = """deer fox raccoon squirrel rabbit monkey lion tiger wolf pig goat panda hamster snake
    turtle frog fish shark whale dolphin kangaroo gorilla leopard cheetah lizard crocodile"""


@dataclass(frozen=True)
class Claim:
    """What a word says is in the picture."""

    labels: frozenset[str]  # any one of these
    several: bool = False


def family(label: str) -> str:
    """Return "vehicle" or "animal" for one of those, and any other label as it is."""
    return "vehicle" if label in VEHICLES else ANIMAL if label in SPECIES else label


def labels_of(label: str) -> tuple[str, ...]:
    """Return the labels that a box is an example of: a head may see an animal, but not which."""
    return (label, ANIMAL) if label in SPECIES else (label,)


def plural(word: str) -> str:
    """Return the plural of a label or of a subject's name."""
    if word == PERSON:
        return "people"
    if word.endswith("y") and word[-2:-1] not in "aeiou":
        return f"{word[:-1]}ies"
    return f"{word}es" if word.endswith(("s", "x", "sh", "ch")) else f"{word}s"


def with_article(noun: str) -> str:
    """Return "a dog" or "an animal"."""
    vowel = noun.startswith((*"aeiou", "hour")) and not noun.startswith(("uni", "uku"))
    return f"{'an' if vowel else 'a'} {noun}"


def claims(labels: tuple[str, ...], own_names: Mapping[str, str]) -> dict[str, Claim]:
    """Return the claim of each word that names something which a head with `labels` looks for."""
    names = {
        _ROLES + " someone somebody police": {PERSON},
        "vehicle automobile": set(VEHICLES),
        "van suv jeep taxi sedan minivan pickup": {"car", "truck"},
        "bike": {"bicycle", "motorcycle"},
        "motorbike scooter": {"motorcycle"},
        "plane jet aircraft aeroplane": {"airplane"},
        "ship sailboat canoe kayak": {"boat"},
        "animal pet creature": {ANIMAL, *SPECIES},
        "kitten kitty": {"cat"},
        "puppy": {"dog"},
        "duck parrot owl eagle seagull pigeon": {"bird"},
        "pony": {"horse"},
        "bull calf": {"cow"},
        "lamb": {"sheep"},
        _WILD: {ANIMAL},
        "parcel": {"package"},
    }
    singular = {label: {label} for label in labels}
    singular |= {word: kinds for words, kinds in names.items() for word in words.split()}
    table = {plural(word): Claim(frozenset(kinds), True) for word, kinds in singular.items()}
    table |= {word: Claim(frozenset(kinds)) for word, kinds in singular.items()}
    table |= dict.fromkeys(_PLURAL_ROLES.split(), table.get("people", table["adults"]))
    table |= {word: table[plain] for word, plain in PLAIN_WORDS.items() if plain in table}
    table |= {"traffic": table["vehicles"], "cattle": table["bulls"]}
    table |= {word: Claim(frozenset(labels_of(label))) for word, label in own_names.items()}
    return {word: claim for word, claim in table.items() if not claim.labels.isdisjoint(labels)}
