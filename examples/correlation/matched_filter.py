"""Find every spike in a recording of a neuron's membrane potential, from one example of a spike.

Usage: python matched_filter.py [OUT.png]. The recording is one of matplotlib's samples.
"""

import sys

import numpy as np
from matplotlib import cbook
from matplotlib.figure import Figure
from scipy.signal import find_peaks

import halotile as ht

BEFORE, AFTER = 20, 40  # Samples of the template on each side of its peak.


def main(path: str = "matched-filter.png") -> None:
    recording = np.fromfile(cbook.get_sample_data("membrane.dat", asfileobj=False), "<f4")
    peak = int(recording.argmax())
    template = recording[peak - BEFORE : peak + AFTER].copy()
    recording[400:430] += 5  # An electrode's pop: far louder than any spike, and of another shape.

    plain = ht.signal.correlate(recording, template - template.mean(), "valid")
    score = ht.signal.correlate(recording, template, "valid", normalize=True)
    matches = find_peaks(score, height=0.8, distance=AFTER)[0]
    print(f"The plain correlation peaks at sample {plain.argmax()}, on the pop.")
    print(f"The normalized one peaks at sample {score.argmax()}, and finds {len(matches)} spikes.")

    figure = Figure(figsize=(10, 6), layout="constrained")
    rows = {"recording": recording, "plain correlation": plain, "Pearson coefficient": score}
    for axes, (name, values) in zip(figure.subplots(3, sharex=True), rows.items(), strict=True):
        axes.plot(values, linewidth=0.6)
        axes.set_ylabel(name)
    axes.plot(matches, score[matches], ".", color="tab:red")
    axes.set_xlabel("sample")
    figure.savefig(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
