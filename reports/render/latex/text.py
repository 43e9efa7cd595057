"""Any text as ASCII LaTeX that needs only the fonts of a minimal installation."""

import re
import unicodedata

from reports.content.document import code_point, printable

LONGEST_WORD = 30
ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
        "`'^~=u.\"rHvdc",
        strict=True,
    )
)
GREEK = dict(
    zip(
        "αβγδεζηθικλμνξπρςστυφχψωΓΔΘΛΞΠΣΥΦΨΩ",
        """alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho varsigma
        sigma tau upsilon varphi chi psi omega
        Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega""".split(),  # noqa: SIM905
        strict=True,
    )
)
MATHS = GREEK | {
    "↑": "uparrow", "↓": "downarrow", "→": "rightarrow", "×": "times", "±": "pm", "≤": "leq", "≥": "geq",
    "≈": "approx", "·": "cdot", "µ": "mu", "$": "$", "\\": "backslash", "{": "{", "}": "}", "~": "sim",
}  # fmt: skip
LETTERS = dict(zip("ßæÆœŒøØłŁı", ["ss", "ae", "AE", "oe", "OE", "o", "O", "l", "L", "i"], strict=True))
REPLACEMENTS = {
    **{character: rf"$\{name}$" for character, name in MATHS.items()},
    **{character: rf"{{\{name}}}" for character, name in LETTERS.items()},
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True)),
    **{character: f"\\{character}" for character in "&%#_"},
    **{character: f"${character}$" for character in "<>|"},
    # After the end of a row or an item, these would be read as its options.
    **{character: f"{{{character}}}" for character in "[]*"},
    **{"^": r"\^{}", '"': r"\texttt{\char34}", "`": r"\texttt{\char18}", "‘": "{`}", "’": "{'}"},
    **{"“": "{``}", "”": "{''}", "–": "{--}", "—": "{---}", "−": "$-$", "…": r"\ldots{}"},
    **{"†": r"$^\dagger$", "‡": r"$^\ddagger$", "°": r"$^\circ$"},
    **{"✗": r"$^\times$", "§": r"$^\mathsection$"},
}
MINUS = re.compile(r"(?<![^\s\[])-(?=\d)")
LIGATURE = re.compile(r"([-'])(?=\1)")


def escape(text: str) -> str:
    """`text` as LaTeX. A character that pdflatex has no font for is shown as its code point."""
    return " ".join(map(_word, MINUS.sub("−", printable(text)).split(" ")))


def printed_length(text: str) -> int:
    """About how many letters' room `text` takes on the page."""
    return sum(1 if _glyph(character) else len(code_point(character)) for character in printable(text))


def _word(word: str) -> str:
    """TeX cannot hyphenate a path or a hash, so a long word may break after an underscore, or anywhere."""
    if printed_length(word) > LONGEST_WORD and "_" in word:
        return r"\_\allowbreak{}".join(map(_word, word.split("_")))
    glyphs = [_glyph(character) or escape(code_point(character)) for character in word]
    for pair in LIGATURE.finditer(word):
        glyphs[pair.start()] += "{}"
    return (r"\allowbreak{}" if printed_length(word) > LONGEST_WORD else "").join(glyphs)


def _glyph(character: str) -> str | None:
    if character in REPLACEMENTS:
        return REPLACEMENTS[character]
    if character.isascii():
        return character
    base, *accents = list(unicodedata.normalize("NFD", character))
    if not accents or not all(accent in ACCENTS for accent in accents) or not (glyph := _glyph(base)):
        return None
    for accent in accents:
        glyph = rf"\{ACCENTS[accent]}{{{glyph}}}"
    return glyph
