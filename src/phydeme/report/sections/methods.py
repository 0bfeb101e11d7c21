"""The methods paragraph for a paper, and its references."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from phydeme.report.content import format_count
from phydeme.report.plot_data import PlotData, Summary
from phydeme.text_formatting import format_name_list
from phydeme.version import __version__

REFERENCES = {
    "Beerli and Felsenstein 2001": (
        "Beerli P, Felsenstein J (2001). Maximum likelihood estimation of a migration matrix and effective "
        "population sizes in n subpopulations by using a coalescent approach. PNAS 98:4563–4568."
    ),
    "Fan et al. 2011": (
        "Fan Y, Wu R, Chen M-H, Kuo L, Lewis PO (2011). Choosing among partition models in Bayesian "
        "phylogenetics. Molecular Biology and Evolution 28:523–532."
    ),
    "Felsenstein 1981": "Felsenstein J (1981). Evolutionary trees from DNA sequences: a maximum likelihood "
    "approach. Journal of Molecular Evolution 17:368–376.",
    "Geyer 1991": (
        "Geyer CJ (1991). Markov chain Monte Carlo maximum likelihood. Computing Science and Statistics: "
        "Proceedings of the 23rd Symposium on the Interface, 156–163."
    ),
    "Kass and Raftery 1995": "Kass RE, Raftery AE (1995). Bayes factors. Journal of the American Statistical "
    "Association 90:773–795.",
    "Lartillot and Philippe 2006": (
        "Lartillot N, Philippe H (2006). Computing Bayes factors using thermodynamic integration. "
        "Systematic Biology 55:195–207."
    ),
    "Rannala et al. 2012": (
        "Rannala B, Zhu T, Yang Z (2012). Tail paradox, partial identifiability, and influential priors in "
        "Bayesian branch length inference. Molecular Biology and Evolution 29:325–335."
    ),
    "Ronquist et al. 2012": (
        "Ronquist F, et al. (2012). MrBayes 3.2: efficient Bayesian phylogenetic inference and model "
        "choice across a large model space. Systematic Biology 61:539–542."
    ),
    "Vehtari et al. 2021": (
        "Vehtari A, Gelman A, Simpson D, Carpenter B, Bürkner P-C (2021). Rank-normalization, folding, and "
        "localization: an improved R-hat for assessing convergence of MCMC. Bayesian Analysis 16:667–718."
    ),
    "Xie et al. 2011": (
        "Xie W, Lewis PO, Fan Y, Kuo L, Chen M-H (2011). Improving marginal likelihood estimation for "
        "Bayesian phylogenetic model selection. Systematic Biology 60:150–160."
    ),
    "Yang 1994": (
        "Yang Z (1994). Maximum likelihood phylogenetic estimation from DNA sequences with variable rates "
        "over sites: approximate methods. Journal of Molecular Evolution 39:306–314."
    ),
}
_ESTIMANDS = {
    "tree": "unrooted trees, branch lengths and substitution parameters (Felsenstein 1981)",
    "demes": (
        "population sizes and migration rates under the structured coalescent (Beerli and Felsenstein 2001)"
    ),
}
# Patterns and replacements that turn setup lines into sentences. Other lines are used unchanged.
_SETUP_SUBSTITUTIONS = (
    (r"^(?:Data: |(?=[\d,]+ (?:\w+ )?(?:loc|SNPs)))", "The data were "),
    (
        r"^(?:Mutation m|M)odel: (.*\+G.*)",
        r"The substitution model was \1, with discrete gamma rates (Yang 1994)",
    ),
    (r"^Model: ", "The substitution model was "),
    (r"^Mutation model: ", "The mutation model was "),
    (r"^Priors: (.*)(gammadir\([^)]*\))", r"The priors were: \1\2 on branch lengths (Rannala et al. 2012)"),
    (r"^Priors: ", "The priors were: "),
    (r"^Populations \(([^)]*)\): ", r"The populations, with their \1, were "),
)
# Setup lines that are hints to the user, and do not belong in a paper.
_HINT_PATTERN = re.compile(r":$| --[a-z]|, write |four-gamete|^Loci are sampled|^Warning")
_DIAGNOSTIC_TEMPLATES = {
    "smallest_ess": "the smallest bulk effective sample size (ESS) was {:,.0f}",
    "largest_rhat": "the largest rank-normalised split R-hat was {:.3f} (Vehtari et al. 2021)",
    "topology_ess": "the ESS of the topology was {:,.0f}",
    "asdsf": "the average standard deviation of split frequencies was {:.4f}",
}
_MARGINAL_LIKELIHOOD_METHOD = (
    "stepping-stone sampling from a reference fitted to the posterior (Xie et al. 2011; Fan et al. 2011), "
    "and checked by thermodynamic integration (Lartillot and Philippe 2006)"
)


class Methods(NamedTuple):
    paragraph: str
    references: list[str]


def _describe_setup(setup_lines: list[str]) -> Iterator[str]:
    names_by_prior: dict[str, list[str]] = {}
    for line in setup_lines:
        if line.startswith(" ") and " ~ " in line:
            name, _, prior = line.rpartition(" ~ ")
            names_by_prior.setdefault(prior.removesuffix(", the default"), []).append(name.strip())
        elif not _HINT_PATTERN.search(line):
            for pattern, replacement in _SETUP_SUBSTITUTIONS:
                line = re.sub(pattern, replacement, line)
            yield line.strip().removesuffix(".") + "."
    if names_by_prior:
        clauses = [f"{prior} on {format_name_list(names, 4)}" for prior, names in names_by_prior.items()]
        yield f"The priors were: {'; '.join(clauses)}."


def _describe_sampling(summary: Summary, plot_data: PlotData) -> str:
    if plot_data.is_independent:
        return (
            "Loci were sampled independently at shared driving values, and their likelihoods were multiplied."
        )
    if plot_data.is_warm_up:
        return "Sampling was stopped during warm-up."
    runs = summary["runs"]
    chain_counts = sorted({len(run["temperatures"]) for run in runs})
    coupling = ""
    if chain_counts != [1]:
        coupling = (
            f", each with {' or '.join(map(str, chain_counts))} Metropolis-coupled chains (Geyer 1991),"
        )
    return (
        f"We made {format_count(len(runs), 'run', 'independent runs')}{coupling} "
        f"of {summary['steps']:,} steps "
        f"after {summary['warm_up_steps']:,} steps of tuning. Of {summary['rows']:,} draws a run, the first "
        f"{summary['burn_in_rows']:,} were discarded as burn-in."
    )


def _describe_analysis(summary: Summary, plot_data: PlotData) -> Iterator[str]:
    if "runs" in summary:
        yield (
            f"We sampled the {'prior' if plot_data.is_prior_only else 'posterior'} distribution of "
            f"{_ESTIMANDS[summary['analysis']]} by Markov chain Monte Carlo in phydeme {summary['version']} "
            f"(seed {summary['seed']})."
        )
        yield from _describe_setup(summary["setup"])
        yield _describe_sampling(summary, plot_data)
    else:
        yield (
            f"Samples from MrBayes (Ronquist et al. 2012) were summarized with phydeme {summary['version']}."
        )
        yield from _describe_setup(summary.get("setup", []))
    values = {name: criterion["value"] for name, criterion in summary["diagnostics"].items()}
    clauses = [
        template.format(values[name])
        for name, template in _DIAGNOSTIC_TEMPLATES.items()
        if values.get(name) is not None
    ]
    if clauses:
        yield f"Over the kept draws, {format_name_list(clauses)}."
    if not summary["converged"]:
        yield "The analysis had NOT met the criteria for convergence."
    if "splits" in summary:
        yield "Trees are summarized by their majority-rule consensus, with median branch lengths."
    if summary["parameters"]:
        yield "Estimates are medians with 95% highest-density intervals."
    if "evidence" in summary:
        yield f"The marginal likelihood was estimated by {_MARGINAL_LIKELIHOOD_METHOD}."


def _describe_comparison(models: list[Summary]) -> Iterator[str]:
    versions = sorted({model.get("version", __version__) for model in models})
    seeds = sorted({str(model["seed"]) for model in models if "seed" in model})
    seed_text = ""
    if seeds:
        seed_text = f" ({'seeds' if len(seeds) > 1 else 'seed'} {', '.join(seeds)})"
    yield (
        f"We compared {len(models)} models ({'; '.join(model['name'] for model in models)}) in phydeme "
        f"{format_name_list(versions)}{seed_text}."
    )
    if "log_evidence" in models[0]:
        prior_odds = "equal prior odds"
        if "log_topology_fraction" in models[0]:
            prior_odds = "prior odds proportional to the numbers of topologies that the constraints allow"
        yield (
            f"Marginal likelihoods were estimated by {_MARGINAL_LIKELIHOOD_METHOD}, to standard errors of at "
            f"most {max(model['se'] for model in models):.2f} log units. Bayes factors are read after Kass "
            f"and Raftery (1995), and model probabilities assume {prior_odds}."
        )
    if "aic" in models[0]:
        yield "AIC and any likelihood ratio tests are from the maximum of each model's likelihood."
    if unconverged_names := [model["name"] for model in models if not model["converged"]]:
        yield f"The criteria for convergence were NOT met for {format_name_list(unconverged_names)}."


def build_methods(summary: Summary, plot_data: PlotData) -> Methods:
    if "models" not in summary:
        paragraph = " ".join(_describe_analysis(summary, plot_data))
    elif summary["models"]:
        paragraph = " ".join(_describe_comparison(summary["models"]))
    else:
        return Methods("", [])
    normalized_text = paragraph.replace(" (", " ")  # "Kass and Raftery (1995)" must match its citation
    return Methods(
        paragraph, [entry for citation, entry in REFERENCES.items() if citation in normalized_text]
    )
