"""The table of times. The parts print their measurements, and `run` collects them."""

import json

PREFIX = "measured "
ENGINES = ["Dropforge", "copy", "eager", "torch.compile"]


def report(work, precision, engine, seconds, target=None):
    """`target` is the least speed-up over the copy, or over eager PyTorch if there is no copy."""
    print(PREFIX + json.dumps([work, precision, engine, seconds, target]), flush=True)


def judge(times, target):
    """The row's result and its target."""
    baseline = "copy" if "copy" in times else "eager"
    if "Dropforge" not in times or baseline not in times:
        return ["", "not measured"]
    ratio = times[baseline] / times["Dropforge"]
    # A ratio is rounded down, so that one which misses its target never looks equal to it.
    shown = int(ratio * 100 + 1e-9) / 100
    pattern = "{:.0%} of the copy" if baseline == "copy" else "{:.2f}x eager"
    verdict = "" if target is None else "met" if shown >= target else "MISSED"
    return [pattern.format(shown), verdict and f"{verdict} ({pattern.format(target).split()[0]})"]


def format_table(lines, is_simulated):
    """A Markdown table of the measurements among `lines`. A simulation's times mean nothing."""
    times, targets = {}, {}
    for line in lines:
        if line.startswith(PREFIX):
            work, precision, engine, seconds, target = json.loads(line.removeprefix(PREFIX))
            times.setdefault((work, precision), {})[engine] = seconds
            if target is not None:
                targets[work, precision] = target
    rows = [["Work", "Precision", *(f"{engine}, ms" for engine in ENGINES), "Result", "Target"]]
    for key, own in times.items():
        cells = {name: "ran" if is_simulated else f"{1e3 * time:.3f}" for name, time in own.items()}
        verdict = ["simulated", ""] if is_simulated else judge(own, targets.get(key))
        rows.append([*key, *(cells.get(engine, "") for engine in ENGINES), *verdict])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows] if times else []
