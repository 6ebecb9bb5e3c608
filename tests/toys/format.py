"""Lines such as `text ==> label`."""


def read(source):
    if " ==> " not in next(source.text.lines(), ""):
        return None
    rows = ((number, line.partition(" ==> ")) for number, line in enumerate(source.text.lines(), 1) if line)
    return ((source.text.where(number), {"text": text, "label": label}) for number, (text, _, label) in rows)
