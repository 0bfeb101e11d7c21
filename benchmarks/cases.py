"""The table of cases. Paths are absolute, or relative to the data directory.

MrBayes' generation counts give about 30 CPU s per seed on topology, 50 on parameters and 80 on evidence.
"""

from pathlib import Path

from benchmarks.coalescent_comparisons import DemesComparison
from benchmarks.commands import ApiBenchmark, FirstRunBenchmark, WorkerBenchmark
from benchmarks.comparisons import Comparison
from benchmarks.kernel import KernelComparison
from benchmarks.large_alignments import AsdsfComparison, EssBoundComparison
from benchmarks.migrate import MICROSATELLITES
from benchmarks.mrbayes_block import BlockComparison
from benchmarks.scaling import DEMES_BASE_SIZES, TREE_BASE_SIZES, ScalingBenchmark
from benchmarks.simulated_alignment import SimulatedAlignment
from benchmarks.tree_comparisons import (
    EvidenceComparison,
    TopologyComparison,
    TreeDataSet,
    TreeParameterComparison,
)


def create_jc_data_set(name: str) -> TreeDataSet:
    return TreeDataSet(
        alignment_path=f"trees/{name}.nex",
        mrbayes_model="lset nst=1; prset statefreqpr=fixed(equal) brlenspr=unconstrained:exp(10);",
        phydeme_options=("--model", "JC", "--branch-prior", "exponential(rate=10)"),
    )


DS1 = create_jc_data_set("DS1")
DS4 = create_jc_data_set("DS4")
DS7 = create_jc_data_set("DS7")
EXAMPLE_DIRECTORY = "/usr/share/doc/mrbayes/examples"  # from Debian's mrbayes-doc
AVIAN_PATH = f"{EXAMPLE_DIRECTORY}/avian_ovomucoids.nex"
CYNMIX_PATH = f"{EXAMPLE_DIRECTORY}/cynmix.nex"
PRIMATES_PATH = f"{EXAMPLE_DIRECTORY}/primates.nex"
SCELOPORUS_PATH = f"{EXAMPLE_DIRECTORY}/sceloporus.nex"
TWO_POPULATIONS_PATH = str(Path(__file__).parents[1] / "examples/two_populations.infile")
CYNMIX_MODEL = (
    "set partition=favored; lset app=(1) rates=gamma; lset app=(2,3,4,5) rates=invgamma nst=6; "
    "unlink revmat=(all) pinvar=(all) shape=(all) statefreq=(all); prset applyto=(all) ratepr=variable;"
)
PRIMATES = TreeDataSet(
    alignment_path=PRIMATES_PATH,
    mrbayes_model="lset nst=6 rates=invgamma;",
    phydeme_options=("--model", "GTR+I+G4"),
)
# The total immigration into each population is 4Nm = 20.
SIX_POPULATIONS = {"theta": (0.01,) * 6, "migration": 400, "samples": (34, 34, 33, 33, 33, 33), "loci": 1}
TEN_MICROSATELLITES = {
    "marker": "microsatellite",
    "theta": (5, 5, 5),
    "migration": 0.5,
    "samples": 60,
    "ploidy": 2,
    "loci": 10,
}
# Small, so that compilation dominates the time of a short run.
TWO_MICROSATELLITES = TEN_MICROSATELLITES | {"theta": (5, 5), "samples": 10, "loci": 2}

CASES: dict[str, Comparison] = {
    "topology-DS1": TopologyComparison(
        DS1, generation_count=90_000, table_tolerance=0.04, unheated_generation_count=220_000
    ),
    "topology-DS4": TopologyComparison(
        DS4, generation_count=80_000, table_tolerance=0.03, unheated_generation_count=200_000
    ),
    "topology-DS7": TopologyComparison(DS7, generation_count=26_000, table_tolerance=0.03),
    "primates": TreeParameterComparison(
        PRIMATES, generation_count=140_000, unheated_generation_count=280_000
    ),
    "cynmix": BlockComparison(CYNMIX_PATH, CYNMIX_MODEL, generation_count=200_000, cpu_seconds=40),
    "avian": BlockComparison(
        AVIAN_PATH, "prset aamodelpr=fixed(wag); lset rates=gamma;", generation_count=36_000, cpu_seconds=60
    ),
    "sceloporus": BlockComparison(
        SCELOPORUS_PATH, "lset nst=6 rates=invgamma;", generation_count=100_000, cpu_seconds=40
    ),
    "many-taxa": AsdsfComparison(
        SimulatedAlignment(taxon_count=500, site_count=2000), generation_count=15_000, seed_count=3
    ),
    "many-sites": EssBoundComparison(
        SimulatedAlignment(taxon_count=30, site_count=200_000, gene_count=50),
        generation_count=3000,
        seed_count=1,
    ),
    "kernel": KernelComparison(),
    "scaling-trees": ScalingBenchmark(TREE_BASE_SIZES),
    "scaling-demes": ScalingBenchmark(DEMES_BASE_SIZES),
    "first-runs": FirstRunBenchmark(
        {
            "DNA": ("tree", PRIMATES_PATH, "--steps", "100"),
            "protein": ("tree", AVIAN_PATH, "--steps", "100"),
            "partitioned": ("tree", CYNMIX_PATH, "--steps", "100"),
            "evidence": ("tree", PRIMATES_PATH, "--steps", "10000", "--evidence", "--evidence-se", "1"),
            "demes": ("demes", TWO_POPULATIONS_PATH, "--steps", "100"),
        },
        sequence_infile=TWO_POPULATIONS_PATH,
        microsatellite_simulation=TWO_MICROSATELLITES,
    ),
    "api": ApiBenchmark(PRIMATES_PATH),
    "workers-DS4": WorkerBenchmark("tree", DS4.alignment_path, (*DS4.phydeme_options, "--ess", "3000")),
    "workers-demes": WorkerBenchmark(
        "demes", "demes/three_pop_100.infile", ("--model", "JC", "--runs", "1", "--steps", "15000")
    ),
    # These two cases test agreement, which unheated chains reach in less CPU time.
    "avian-mixed": BlockComparison(
        AVIAN_PATH, "prset aamodelpr=mixed; mcmcp nchains=1;", generation_count=1_500_000, cpu_seconds=150
    ),
    "primates-mixed": BlockComparison(
        PRIMATES_PATH,
        "lset nst=mixed rates=gamma; mcmcp nchains=1;",
        generation_count=1_500_000,
        cpu_seconds=30,
    ),
    "two_pop": DemesComparison(
        "demes/two_pop.infile", peer_locus_count=10, peer_step_count=7_500_000, ess=2000, seed_count=3
    ),
    "three_pop_100": DemesComparison(
        "demes/three_pop_100.infile", peer_locus_count=4, peer_step_count=9_000_000, ess=200, seed_count=1
    ),
    "six-populations": DemesComparison(
        SIX_POPULATIONS, peer_locus_count=1, peer_step_count=1_000_000, ess=200, seed_count=1
    ),
    "microsatellites": DemesComparison(
        TEN_MICROSATELLITES,
        peer_locus_count=1,
        peer_step_count=900_000,
        ess=12,
        seed_count=1,
        marker=MICROSATELLITES,
    ),
    # Importance-sampling estimates and SDs of `ss` from Duan et al., NeurIPS 2024, table 1.
    # Each `generation_count` divides evenly among the burn-in and the 50 steps.
    "evidence-DS1": EvidenceComparison(
        DS1, generation_count=204_000, log_evidence=-7108.41, published_sd=0.18
    ),
    "evidence-DS4": EvidenceComparison(
        DS4, generation_count=204_000, log_evidence=-13329.94, published_sd=0.54
    ),
    "evidence-DS7": EvidenceComparison(
        DS7, generation_count=102_000, log_evidence=-37332.04, published_sd=2.42
    ),
}
