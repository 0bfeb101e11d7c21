"""An interpreter that executes the commands of `mrbayes` blocks in order, producing analysis options."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from phydeme.config.options import Partition
from phydeme.data.alignment import DataType
from phydeme.errors import InputError, locate_errors
from phydeme.formats.mrbayes.model_settings import SUPPORTED_PRIORS, PartitionSettings
from phydeme.formats.mrbayes.run_settings import RUN_COMMANDS, RunSettings
from phydeme.formats.mrbayes.symbols import SymbolTable
from phydeme.formats.mrbayes.values import SettingValue, create_unsupported_error, parse_settings
from phydeme.formats.nexus.mrbayes_keywords import expand_key
from phydeme.formats.nexus.script import Script
from phydeme.formats.nexus.site_sets import format_set, normalize_identifier, parse_set
from phydeme.formats.nexus.tokens import unquote
from phydeme.formats.text.decoding import FilePath, format_excerpt

_PARAMETERS_BY_LINK_KEY = {
    "tratio": "kappa",
    "revmat": "rates",
    "statefreq": "frequencies",
    "shape": "alpha",
    "pinvar": "pinvar",
    "aamodel": "matrix",
    "brlens": "branches",
    "ratemultiplier": "multiplier",
    "topology": "topology",
}


class _Interpreter:
    def __init__(self, script: Script):
        self.script = script
        self.taxa = script.alignment.taxa
        self.run_settings = RunSettings(Path(script.data_file).name)
        self.symbols = SymbolTable(script)
        self.is_excluded = np.zeros(script.alignment.site_count, bool)
        self.is_ordered = np.zeros(script.alignment.site_count, bool)
        self.is_deleted = np.zeros(len(self.taxa), bool)
        self.location: tuple[FilePath, int | None] = (script.data_file, None)  # of the current command
        # The location of the last command that set or linked the topology.
        self.topology_location: tuple[FilePath, int | None] = self.location
        self.outgroup: list[str] = []
        self.start_tree: str | None = None
        self.ignored_settings: list[str] = []
        self.has_model = False
        self.has_explicit_scheme = False
        self.last_link_group = 0
        self.select_scheme("default")

    def select_scheme(self, name: str) -> None:
        """Activate the partitioning scheme with this name or number. As in MrBayes, this resets the model."""
        names = list(self.symbols.schemes)
        is_number = name in map(str, range(1, len(names) + 1))
        name = names[int(name) - 1] if is_number else normalize_identifier(name)
        if name not in self.symbols.schemes:
            raise InputError(f"there is no partition {format_excerpt(name)}. Define it first.")
        site_types = self.script.alignment.data_types
        self.partition_settings = []
        for label, site_indices in self.symbols.schemes[name].items():
            data_type = DataType.DNA if site_types is None else DataType(site_types[site_indices[0]])
            partition = Partition(label, format_set(site_indices), multiplier_prior=0.0)
            self.partition_settings.append(PartitionSettings(data_type, partition))
        self.link_groups = {
            parameter: [0] * len(self.partition_settings) for parameter in _PARAMETERS_BY_LINK_KEY.values()
        }

    def apply_model_command(self, command_name: str, text: str) -> None:
        self.has_model = True
        targets = self.partition_settings
        for token, value in parse_settings(text):
            key = expand_key(token, command_name)
            is_unused_prior = command_name == "prset" and key not in SUPPORTED_PRIORS
            if key == "applyto":
                targets = [self.partition_settings[index] for index in self.parse_partition_indices(value)]
            elif key == "topologypr":
                self.topology_location = self.location
                topology_options = self.parse_topology_prior(value)
                for target in targets:
                    target.topology_options = topology_options
            elif is_unused_prior or not any(target.is_applicable(key) for target in targets):
                self.ignored_settings.append(key)
            else:
                for target_index, target in enumerate(targets):
                    if not target.is_applicable(key):
                        continue
                    if command_name == "lset":
                        target.apply_lset(key, value)
                    else:
                        target.apply_prset(key, value, target_index, len(targets))

    def parse_partition_indices(self, value: SettingValue) -> list[int]:
        return parse_set(
            value.arguments or str(value), len(self.partition_settings), {}, "partition"
        ).tolist()

    def parse_topology_prior(self, value: SettingValue) -> dict[str, Any]:
        prior_type = value.parse_choice(("uniform", "constraints", "fixed", "speciestree"))
        options: dict[str, Any] = {}
        if prior_type == "speciestree":
            raise create_unsupported_error("a species tree", f"topologypr={value}")
        if prior_type == "fixed":
            options = {"topology": self.symbols.format_tree(unquote(value.arguments))}
        if prior_type == "constraints":
            constraints = list(self.symbols.constraints.items())
            indices_by_name = {name: np.array([index]) for index, (name, _) in enumerate(constraints)}
            for constraint_index in parse_set(
                value.arguments, len(constraints), indices_by_name, "constraint"
            ):
                name, (constraint_type, taxon_indices) = constraints[constraint_index]
                if constraint_type == "partial":
                    raise create_unsupported_error("a partial constraint", f"constraints({name})")
                option = "monophyletic" if constraint_type == "hard" else "not_monophyletic"
                options.setdefault(option, []).append([self.taxa[index] for index in taxon_indices])
        return options

    def get_topology_options(self) -> dict[str, Any]:
        """MrBayes samples separate topologies for partitions that differ in topologypr or in link group."""
        options = self.partition_settings[0].topology_options
        with locate_errors(*self.topology_location):
            if any(settings.topology_options != options for settings in self.partition_settings):
                raise InputError(
                    "'topologypr' differs between the partitions, which requires a separate topology for "
                    "each, and phydeme samples one topology. Set it with applyto=(all), or use MrBayes."
                )
            if len(set(self.link_groups["topology"])) > 1:
                raise create_unsupported_error(
                    "separate topologies for groups of partitions", "link topology"
                )
        return options

    def apply_link_command(self, command_name: str, text: str) -> None:
        self.has_model = True
        is_unlink = command_name == "unlink"
        for token, value in parse_settings(text):
            key = expand_key(token, command_name)
            partition_indices = self.parse_partition_indices(value)
            if key == "topology":
                self.topology_location = self.location
                if is_unlink and len(self.partition_settings) > 1:
                    raise create_unsupported_error(
                        "a tree for each partition, as in species trees", "unlink topology"
                    )
            if key not in _PARAMETERS_BY_LINK_KEY:
                continue
            for partition_index in partition_indices:
                if is_unlink or partition_index == partition_indices[0]:
                    self.last_link_group += 1
                self.link_groups[_PARAMETERS_BY_LINK_KEY[key]][partition_index] = self.last_link_group

    def apply_set_command(self, text: str) -> None:
        for token, value in parse_settings(text):
            key = expand_key(token, "set")
            if key == "partition":
                self.select_scheme(str(value))
                self.has_explicit_scheme = True
            elif key == "seed":
                self.run_settings.apply_setting("mcmc", key, value)
            elif "beagle" in key:
                self.run_settings.overridden_settings.append("BEAGLE")

    def execute_command(self, name: str, text: str) -> None:
        if name == "charset":
            self.symbols.define_charset(text)
        elif name == "taxset":
            self.symbols.define_taxset(text)
        elif name == "partition":
            self.symbols.define_scheme(text, np.flatnonzero(self.is_excluded))
        elif name == "constraint":
            self.symbols.define_constraint(text)
        elif name in ("exclude", "include"):
            self.is_excluded[self.symbols.parse_site_selection(text)] = name == "exclude"
        elif name in ("delete", "restore"):
            self.is_deleted[self.symbols.parse_taxa(text)] = name == "delete"
        elif name == "outgroup":
            self.outgroup = [self.taxa[index] for index in self.symbols.parse_taxon_label(text)]
        elif name == "ctype":
            type_text, _, sites_text = text.partition(":")
            ordering = SettingValue([type_text.strip()]).parse_choice(
                ("unordered", "ordered", "irreversible")
            )
            if ordering == "irreversible":
                raise create_unsupported_error("irreversible characters", "ctype irreversible")
            self.is_ordered[self.symbols.parse_sites(sites_text)] = ordering == "ordered"
        elif name in ("lset", "prset"):
            self.apply_model_command(name, text)
        elif name in ("link", "unlink"):
            self.apply_link_command(name, text)
        elif name == "set":
            self.apply_set_command(text)
        elif name == "usertree":
            self.symbols.trees["usertree"] = text.partition("=")[2], {}
        elif name == "startvals":
            for key, value in parse_settings(text):
                if re.fullmatch(r"(tau|v)(\{.*)?", key):
                    self.start_tree = self.symbols.format_tree(str(value))
                else:
                    self.run_settings.overridden_settings.append(f"startvals {key}")
        elif name == "report":
            for token, value in parse_settings(text):
                self.run_settings.set_report_option(expand_key(token, name), value)
        elif name in ("comparetree", "compareref"):
            self.run_settings.missing_outputs.append(f"comparisons of tree files ({name})")
        elif name == "propset":
            self.run_settings.overridden_settings.append(name)
        elif name in ("calibrate", "pairs"):
            self.ignored_settings.append(name)
        elif name in RUN_COMMANDS:
            for token, value in parse_settings(text):
                self.run_settings.apply_setting(name, expand_key(token, name), value)

    def build_partitions(self) -> list[Partition]:
        """A rate multiplier that is the only member of its link group is fixed at 1."""
        multiplier_groups = [
            group if settings.partition.multiplier_prior else None
            for settings, group in zip(self.partition_settings, self.link_groups["multiplier"], strict=True)
        ]
        shared_groups = {
            group for group, size in Counter(multiplier_groups).items() if group is not None and size > 1
        }
        if len(shared_groups) > 1:
            raise create_unsupported_error("several groups of rate multipliers", "link ratemultiplier")
        partitions = []
        for partition_index, settings in enumerate(self.partition_settings):
            links = {parameter: groups[partition_index] for parameter, groups in self.link_groups.items()}
            if settings.nst == "2":
                links["rates"] = links["kappa"]
            del links["kappa"], links["topology"], links["multiplier"]
            is_multiplier_estimated = multiplier_groups[partition_index] in shared_groups
            prior = settings.partition.multiplier_prior if is_multiplier_estimated else 0.0
            partitions.append(replace(settings.build_partition(), links=links, multiplier_prior=prior))
        return partitions

    def build_model_options(self) -> dict[str, Any]:
        """Return the options that determine the posterior."""
        alignment = self.script.alignment
        deleted_taxa = [self.taxa[index] for index in np.flatnonzero(self.is_deleted)]
        is_standard = alignment.data_types is not None and alignment.data_types == DataType.STANDARD
        options: dict[str, Any] = {
            "exclude": format_set(np.flatnonzero(self.is_excluded)),
            "ordered": format_set(np.flatnonzero(self.is_ordered & is_standard)),
            "delete": deleted_taxa,
            "prior_only": self.run_settings.explicit_options.get("prior_only", False),
        }
        for option, value in self.get_topology_options().items():
            if option == "topology":
                options[option] = value
            else:
                options[option] = [[name for name in clade if name not in deleted_taxa] for clade in value]
        if self.has_model:
            options["partitions"] = self.build_partitions()
        elif self.has_explicit_scheme or len(self.partition_settings) > len(
            alignment.group_sites_by_data_type()
        ):
            options["partitions"] = [
                Partition(settings.partition.name, settings.partition.sites)
                for settings in self.partition_settings
            ]
        return options

    def resolve_start_tree(self) -> str | None:
        if self.run_settings.start_tree_type == "user" and "usertree" in self.symbols.trees:
            return self.symbols.format_tree("usertree")
        if self.run_settings.start_tree_type == "random":
            return None
        return self.start_tree

    def list_ignored_settings(self) -> list[str]:
        names = list(self.ignored_settings)
        for settings in self.partition_settings:
            names += settings.list_ignored_settings()
        return list(dict.fromkeys(names))


def compute_block_options(script: Script) -> dict[str, Any]:
    """Return the options of `script`, with the model at its first `mcmc` or `ss`, or else at its end."""
    interpreter = _Interpreter(script)
    if not script.commands:
        return {"partitions": interpreter.build_model_options().get("partitions", []), "notes": script.notes}
    model_options = None
    for file, command in script.commands:
        interpreter.location = file, command.line_number
        with locate_errors(file, command.line_number):
            interpreter.execute_command(command.name, command.text)
            if command.name in ("mcmc", "ss"):
                interpreter.has_model = True
                if model_options not in (None, interpreter.build_model_options()):
                    raise InputError(
                        "this starts a second analysis, with a different model. Put each analysis in a "
                        "separate file."
                    )
                model_options = interpreter.build_model_options()
    with locate_errors(file, None):
        options = interpreter.run_settings.build_options([command.name for _, command in script.commands])
        options |= model_options or interpreter.build_model_options()
        options["outgroup"] = [name for name in interpreter.outgroup if name not in options["delete"]] or None
        options["start_tree"] = interpreter.resolve_start_tree()
    if ignored_settings := interpreter.list_ignored_settings():
        options["notes"].append(f"Without effect on these data and models: {', '.join(ignored_settings)}.")
    options["notes"] += script.notes
    return options
