"""The sampling and summary settings of `mcmc`, `ss`, `sump` and `sumt`. Errors carry no location."""

from dataclasses import dataclass, field, replace
from pathlib import PureWindowsPath
from typing import Any

from phydeme.config.options import MrBayesFiles
from phydeme.formats.mrbayes.values import SettingValue, create_unsupported_error

DEFAULT_BURN_IN = 0.1
MAX_BURN_IN = 0.9
RUN_COMMANDS = ("mcmc", "mcmcp", "ss", "ssp", "sumt", "sump")
_SITE_OUTPUTS = {
    "siterates": "site rates",
    "possel": "probabilities of positive selection",
    "siteomega": "site omegas",
}
_REPORT_FORMATS = {  # the first is MrBayes' default, and the format of phydeme's traces
    "tratio": ("ratio", "dirichlet"),
    "revmat": ("dirichlet", "ratio"),
    "ratemult": ("scaled", "ratio", "dirichlet"),
    "tree": ("brlens", "topology"),
}


@dataclass
class RunSettings:
    data_name: str
    files: MrBayesFiles = field(init=False)
    explicit_options: dict[str, Any] = field(default_factory=dict)
    chain_lengths: dict[str, float] = field(default_factory=lambda: {"ngen": 1e6, "samplefreq": 500})
    is_burn_in_relative: bool = True
    start_tree_type: str = "current"
    overridden_settings: list[str] = field(default_factory=list)  # replaced by phydeme's tuning
    missing_outputs: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.files = MrBayesFiles(self.data_name)

    def set_report_option(self, key: str, value: SettingValue) -> None:
        setting = f"report {key}={value}"
        if key in _REPORT_FORMATS:
            if value.parse_choice(_REPORT_FORMATS[key]) != _REPORT_FORMATS[key][0]:
                self.missing_outputs.append(f"traces in another format ({setting})")
        elif key != "applyto" and value.parse_boolean():
            if key == "ancstates":
                raise create_unsupported_error("ancestral states", setting)
            self.missing_outputs.append(f"{_SITE_OUTPUTS[key]} ({setting})")

    def apply_setting(self, command_name: str, key: str, value: SettingValue) -> None:
        is_summary_command = command_name.startswith("sum")
        file_name = PureWindowsPath(str(value)).name  # accepts both path separators
        if key == "seed":
            self.explicit_options["seed"] = int(value.parse_numbers(1)[0])
        elif key == "nruns":
            if not is_summary_command:
                self.explicit_options["runs"] = int(value.parse_positive_numbers(1)[0])
        elif key == "data":
            self.explicit_options["prior_only"] = not value.parse_boolean()
        elif key == "relburnin":
            self.is_burn_in_relative = value.parse_boolean()
        elif key in ("burnin", "burninfrac"):
            self.chain_lengths[key] = max(self.chain_lengths.get(key, 0), value.parse_numbers(1)[0])
        elif key in ("starttree", "startingtrees"):
            self.start_tree_type = value.parse_choice(("random", "current", "parsimony", "nj", "user"))
        elif key == "savebrparams":
            if value.parse_boolean():
                self.missing_outputs.append("samples of the branch parameters (sumt savebrparams=yes)")
        elif key == "filename":
            if not is_summary_command:
                self.files = replace(self.files, prefix=file_name)
        elif key == "outputname":
            if command_name == "sumt":
                self.files = replace(self.files, trees_prefix=file_name)
            else:
                self.files = replace(self.files, parameters_prefix=file_name)
        elif key == "contype":
            consensus_type = value.parse_choice(("halfcompat", "allcompat"))
            self.files = replace(self.files, all_compatible=consensus_type == "allcompat")
        elif key == "conformat":
            self.files = replace(self.files, simple=value.parse_choice(("figtree", "simple")) == "simple")
        elif key == "minpartfreq" and is_summary_command:
            self.files = replace(self.files, smallest_split=value.parse_numbers(1)[0])
        else:
            self.overridden_settings.append(key)
            if key in ("ngen", "samplefreq"):
                self.chain_lengths[key] = value.parse_positive_numbers(1)[0]

    def _compute_burn_in_fraction(self) -> float:
        lengths = self.chain_lengths
        if self.is_burn_in_relative:
            return lengths.get("burninfrac", 0)
        return lengths.get("burnin", 0) * lengths["samplefreq"] / lengths["ngen"]

    def build_options(self, command_names: list[str]) -> dict[str, Any]:
        options: dict[str, Any] = {
            **self.explicit_options,
            "mrbayes_files": self.files,
            "evidence": "ss" in command_names,
        }
        if (burn_in := self._compute_burn_in_fraction()) > DEFAULT_BURN_IN:
            options["burn_in"] = min(burn_in, MAX_BURN_IN)
        notes = []
        if self.overridden_settings:
            settings = ", ".join(dict.fromkeys(self.overridden_settings))
            notes.append(f"Replaced by phydeme's own tuning, stop rule and output: {settings}.")
        if self.missing_outputs:
            outputs = ", ".join(dict.fromkeys(self.missing_outputs))
            notes.append(f"Missing from phydeme's output: {outputs}. Use MrBayes for these.")
        if options.get("runs") == 1:
            options["runs"] = 2
            notes.append("nruns=1 is raised to 2: only the agreement of runs can reveal tree islands.")
        return options | {"notes": notes}
