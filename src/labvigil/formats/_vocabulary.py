"""The words in which exports describe specimens, patients and things that are not blood tests."""

import re

from labvigil.results.catalogue import name_key

NOT_BLOOD, CONTROL, UNKNOWN_TYPE = "not blood", "control run", "specimen type not known to be blood"
VITAL_SIGN = "vital sign or ventilator setting"

_OTHER_FLUID = re.compile(
    r"(?i)\b(urine|urinary|urin|ur(?= )|csf|cerebrospinal|liquor|pleural|ascites|ascitic|peritoneal|pericardial"
    r"|synovial|joint|fluid|stool|f[ae]+ces|f[ae]+cal|marrow|sweat|saliva|sputum|dialysate|drain|swab|tissue|semen"
    r"|amniotic)\b|^(u|du|csv)-"
)
_CONTROL = re.compile(
    r"(?i)(i?qc|eqa|control|ctrl|kontrolle|quality control|calibrator|blank|proficiency)"
    r"(\d{0,2}|l\d|low|high|normal|[\W_].*)"
)
_GAS_TYPES = {
    "mixed venous": r"mix(ed)?( ven\w*)?|bldmv",
    "central venous": r"central ven\w*",
    "arterial": r"art|arteri\w+|abg|blda|^a$",
    "venous": r"ven|venous|venös|vbg|bldv|^v$",
    "capillary": r"cap|capillary|kapillar|bldc",
}
# LOINC has codes of their own for arterial and venous pH, pCO2, pO2 and saturation.
GAS_CODES = dict.fromkeys(("2744-1", "2019-8", "2703-7", "2708-6"), "arterial")
GAS_CODES |= dict.fromkeys(("2746-6", "2021-4", "2705-2", "2711-0"), "venous")
_BLOOD = re.compile(
    r"(?i)\b(blood|bld|wb|serum|ser|plasma|plas|\w*blut|sang|edta|heparin|li.?hep|citrate|fluoride|sst|pst"
    r"|(gold|lavender|purple|green|blue|red|grey|gray|mint)( top)?)\b|^[bsp]$"
)


def _keys(names: str) -> set[str]:
    return {name_key(name) for name in names.split(", ")}


_VITAL_SIGNS = _keys(
    "temperature, temp, body temperature, patient temperature, heart rate, hr, pulse, respiratory rate, resp rate, rr, "
    "blood pressure, bp, systolic, diastolic, systolic bp, diastolic bp, systolic blood pressure, "
    "diastolic blood pressure, sbp, dbp, map, mean arterial pressure, spo2, pulse oximetry, weight, body weight, "
    "birth weight, height, body height, bmi, gcs, pain score, oxygen, fio2, o2 flow, oxygen flow, required o2, peep, "
    "tidal volume, ventilation rate, vent rate, ventilator, vent mode, pressure support, assist/control, intubated, "
    "minute volume, alveolar-arterial gradient, age"
)
_DESCRIPTORS = {
    "specimen_type": _keys("specimen type, sample type, gas type, blood type (gas), blood gas type, sample source"),
    "haemolysis_index": _keys("h, hi, h index, hemolysis, hemolysis index, hemolytic index, hem index, serum index h"),
    "icterus_index": _keys("i, i index, icterus, icterus index, icteric index, ict index, serum index i"),
    "lipaemia_index": _keys(
        "l, l index, lipemia, lipaemia, lipemia index, lipaemia index, lipemic index, lipaemic index, serum index l"
    ),
}
_INTERFERENCE = {
    "haemolysis": r"ha?emoly[sz]|hämoly|^ha?emo?\W*$",
    "icterus": r"i[ck]ter(ic|us|isch)",
    "lipaemia": r"lip(a?e|ä)mi",
}
_ANY = rf"(?:{'|'.join(_INTERFERENCE.values())})\w*"
_LIST = rf"{_ANY}(?:(?:\s*,\s*{_ANY})*(?:,?\s+n?or\s+|\s*/\s*){_ANY})*"  # "haemolysis, icterus or lipaemia"
_DENIED = re.compile(
    r"\b(no|not|non|nil|neither|without|verify|exclude|previous|if|negative for|absence of|free of|free from)[\s-]+"
    rf"((\w+\s+)?(evidence|signs?)\s+of\s+)?(\w+\s+)?{_LIST}"
    rf"|{_LIST}[\s:=]+((is|was)\s+)?(no|not|nil|none|absent|neg\w*|excluded|ruled out|may|can|index)\b"
)
_AGE = re.compile(r"(?i)>?\s*(\d+(?:[.,]\d+)?)\s*\+?\s*(y|j|a|m|w|d|h|)[a-z]*\.?")
_PER_YEAR = {"m": 12, "w": 52.18, "d": 365.25, "h": 8766}
_NOBODY = _keys("null, none, nan, na, unknown, unk, anonymous, unidentified")


def specimen_type(text: str, also_blood: tuple[str, ...] = ()) -> str:
    """A blood-gas type, "blood", or the reason to leave the specimen out.

    >>> [specimen_type(text) for text in ("ART.", "Serum", "Urine, 24 h", "QC")]
    ['arterial', 'blood', 'not blood', 'control run']
    """
    plain = text.replace("_", " ")
    if name_key(text) in map(name_key, also_blood) or not name_key(text) or name_key(text) in _NOBODY:
        return "blood"
    if _OTHER_FLUID.search(plain) or plain.casefold() == "u":
        return NOT_BLOOD
    if is_control(text):
        return CONTROL
    for name, pattern in _GAS_TYPES.items():
        if re.search(rf"(?i)\b({pattern})\b", plain):
            return name
    return "blood" if _BLOOD.search(plain) else UNKNOWN_TYPE


def not_a_blood_test(name: str) -> str | None:
    """The reason, if a test's name shows that it does not measure blood."""
    if name_key(re.sub(r"\s*[(\[].*", "", name)) in _VITAL_SIGNS:
        return VITAL_SIGN
    return NOT_BLOOD if _OTHER_FLUID.search(name.replace("_", " ")) else None


def descriptor(name: str) -> str | None:
    """The column of the results table that a test of this name fills, if it describes the specimen."""
    return next((column for column, keys in _DESCRIPTORS.items() if name_key(name) in keys), None)


def is_control(text: str) -> bool:
    return bool(_CONTROL.fullmatch(text))


def is_nobody(patient_id: str) -> bool:
    return name_key(patient_id) in _NOBODY or not name_key(patient_id)


def is_withdrawn(status: str) -> bool:
    return bool(re.match(r"(?i)([xdw]$|cancel|delet|withdr|void|entered.in.error|in error|reject|storn)", status))


def is_correction(status: str) -> bool:
    return bool(re.match(r"(?i)(c$|correct|amend|modif|revis)", status))


def is_final(status: str) -> bool:
    """Whether the result has been verified, and so released. U is HL7's change of status to final."""
    return is_correction(status) or bool(re.match(r"(?i)([fu]$|final|verified|released|authori[sz]ed)", status))


def is_preliminary(status: str) -> bool:
    return bool(re.match(r"(?i)([pi]$|prelim|pending|unverified)", status))


def interferences(comment: str) -> str | None:
    """What a comment reports.

    >>> interferences("Slightly hemolyzed, lipemic."), interferences("Specimen not hemolyzed.")
    ('haemolysis,lipaemia', None)
    """
    plain = _DENIED.sub(" ", comment.casefold())
    return ",".join(name for name, word in _INTERFERENCE.items() if re.search(word, plain)) or None


def is_graded_present(text: str) -> bool:
    """Whether an index given in words or pluses reports the interference."""
    return bool(re.match(r"(?i)([1-4]?\++|slight|mild|mod|gross|marked|severe|yes|pos|present)", text))


def sex(text: str) -> str | None:
    key = name_key(text)
    return (
        "M"
        if key in ("m", "male", "man", "männlich")
        else "F"
        if key in ("f", "female", "woman", "w", "weiblich")
        else None
    )


def age(text: str) -> float | None:
    """In years.

    >>> age("45"), age("6 months"), age("> 89")
    (45.0, 0.5, 89.0)
    """
    match = _AGE.fullmatch(text)
    return float(match[1].replace(",", ".")) / _PER_YEAR.get(match[2].lower(), 1) if match else None
