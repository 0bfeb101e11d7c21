"""Write epochs.png: a fivefold decline in population size, estimated with and without epochs."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.figure import Figure

import phydeme

RECENT_THETA = 0.004
ANCESTRAL_THETA = 0.02
CHANGE_TIME = 0.002


def main() -> None:
    with TemporaryDirectory() as directory:
        data_directory = phydeme.simulate_demes(
            out=directory,
            seed=1,
            theta=f"{RECENT_THETA};{ANCESTRAL_THETA}",
            epochs=CHANGE_TIME,
            samples=16,
            loci=50,
            sites=1000,
        )
        constant_summary, epoch_summary = (
            phydeme.demes(
                data_directory / "infile",
                out=Path(directory, str(epoch_count)),
                epoch_count=epoch_count,
                model="JC",
                seed=1,
                ess=200,
            ).summary
            for epoch_count in (1, 6)
        )
    times = np.geomspace(2e-4, 0.04, 400)
    recent_durations = np.minimum(times, CHANGE_TIME)
    harmonic_means = times / (recent_durations / RECENT_THETA + (times - recent_durations) / ANCESTRAL_THETA)
    epoch_edges = [times[0], *epoch_summary["epochs"]["boundaries"], times[-1]]
    trajectory = epoch_summary["epochs"]["trajectories"]["theta[A]"]
    constant_theta = constant_summary["parameters"]["theta[A]"]

    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.plot(
        times, np.where(times < CHANGE_TIME, RECENT_THETA, ANCESTRAL_THETA), color="black", label="Truth"
    )
    axes.plot(times, harmonic_means, ":", color="black", label="Its harmonic mean, from today back")
    axes.axhspan(*constant_theta["hpd95"], color="#E69F00", alpha=0.3, linewidth=0)
    axes.axhline(constant_theta["median"], color="#E69F00", label="Constant model, with 95% interval")
    axes.stairs(
        trajectory["upper95"],
        epoch_edges,
        baseline=trajectory["lower95"],
        fill=True,
        color="#0072B2",
        alpha=0.25,
    )
    axes.stairs(
        trajectory["median"],
        epoch_edges,
        baseline=None,
        color="#0072B2",
        linewidth=2,
        label="Six epochs, with 95% band",
    )
    axes.set(
        xscale="log",
        yscale="log",
        xlim=times[[0, -1]],
        xlabel="Time ago, in mutations per site",
        ylabel="theta",
    )
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(Path(__file__).with_name("epochs.png"), dpi=110)


if __name__ == "__main__":
    main()
