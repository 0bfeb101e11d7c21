"""Creates the data, model and sampling task of an analysis. Imports of model packages are deferred."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from phydeme.config.coalescent_options import DemesAnalysis
from phydeme.config.options import Analysis, TreeAnalysis
from phydeme.config.reader_options import ReaderOptions
from phydeme.config.sampler_settings import SamplerSettings
from phydeme.data.alignment import Alignment
from phydeme.data.loci import Loci
from phydeme.data.stored import Data
from phydeme.formats.loci import read_loci
from phydeme.formats.loci_in_memory import build_loci_from_sequences
from phydeme.mcmc.distributed.cluster import Cluster
from phydeme.mcmc.distributed.remote_runs import RemoteRuns
from phydeme.mcmc.model import Model, SamplingTask
from phydeme.mcmc.sampler import Sampler
from phydeme.workflow.tree_inputs import read_retained_alignment


def read_data(analysis: Analysis) -> Data:
    if isinstance(analysis, DemesAnalysis):
        reader_options = ReaderOptions.from_analysis(analysis)
        if isinstance(analysis.data, Mapping):
            return build_loci_from_sequences(analysis.data, analysis.populations, reader_options)
        return read_loci(analysis.data, analysis.populations, reader_options)
    assert isinstance(analysis, TreeAnalysis)
    alignment = read_retained_alignment(analysis)
    if analysis.not_monophyletic:
        from phydeme.trees.option_parsing import validate_topology_connectivity

        validate_topology_connectivity(analysis, alignment.taxa)
    return alignment


def resolve_defaults(analysis: Analysis, data: Data) -> Analysis:
    """Write the defaults that depend on `data` into the options of a new analysis."""
    if not isinstance(analysis, TreeAnalysis):
        return analysis
    from phydeme.trees.ascertainment_defaults import resolve_ascertainment

    assert isinstance(data, Alignment)
    return resolve_ascertainment(analysis, data)


def build_model(analysis: Analysis, data: Data) -> Model:
    if isinstance(analysis, DemesAnalysis) and isinstance(data, Loci):
        from phydeme.coalescent.analysis_model import DemesModel

        return DemesModel(analysis, data)
    from phydeme.trees.analysis_model import TreeModel

    assert isinstance(analysis, TreeAnalysis) and isinstance(data, Alignment)
    return TreeModel(analysis, data)


def start_sampling(
    model: Model, settings: SamplerSettings, seed: np.random.SeedSequence, cluster: Cluster
) -> SamplingTask:
    def create_chain_sampler() -> SamplingTask:
        if cluster.is_remote:
            return RemoteRuns(model, settings, seed, cluster)
        return Sampler(model, settings, seed)

    return model.create_sampling_task(seed, cluster, create_chain_sampler)


def get_default_output_directory(analysis: Analysis) -> Path:
    """Return the default output directory: a relative path, named after the first input file."""
    source = getattr(analysis, "alignment", None)
    if isinstance(analysis, DemesAnalysis):
        source = "loci" if isinstance(analysis.data, Mapping) else analysis.data[0]
    name = Path(source).resolve().name.removesuffix(".gz") if isinstance(source, Path | str) else "alignment"
    return Path(f"{Path(name).stem}.phydeme")
