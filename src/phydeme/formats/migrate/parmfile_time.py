"""The skyline and the sampling dates of a MIGRATE parmfile."""

import re
from itertools import pairwise
from typing import Any

from phydeme.formats.migrate.parmfile_settings import Setting, Settings
from phydeme.formats.migrate.parmfile_structure import StructureParser

DEFAULT_EPOCH_COUNT = 5
MAX_SEGMENT_COUNT = 1000  # bounds the list of boundaries; the model's limit is lower


def parse_skyline(settings: Settings, structure: StructureParser) -> dict[str, Any]:
    """Return the options for epochs. With skyline=NO the other skyline keys have no effect, as in MIGRATE."""
    skyline = settings.get_last("skyline")
    if skyline.first_letter != "P" and not skyline.is_enabled:
        return {}
    for prior in settings.get_all("bayes-priors") + settings.get_all("joint-priors"):
        if prior.value.upper().startswith("SKY"):
            raise prior.create_error(
                "phydeme does not have SKYLINE priors on multipliers. Remove this line: every epoch then has "
                "the THETA or MIG prior, with an estimated correlation between adjacent epochs."
            )
    options = _parse_boundaries(skyline, settings.get_last("skyline-times"))
    vary = _parse_skyline_model(settings.get_last("skyline-model", "*"), structure)
    if not vary:
        settings.notes.append("skyline-model holds every parameter constant, so there are no epochs.")
        return {}
    parameter_description = {"both": "theta and M", "sizes": "theta", "migration": "M"}.get(
        vary, f"the parameters {vary}"
    )
    settings.notes.append(
        f"skyline makes {parameter_description} change between epochs, under phydeme's smoothing prior. "
        "With skyline=NO all parameters are constant."
    )
    return options | {"vary": None if vary == "both" else vary}


def _parse_boundaries(skyline: Setting, times: Setting) -> dict[str, Any]:
    if times.first_letter != "N":
        boundaries = times.parse_numbers()
        if any(later <= earlier for earlier, later in pairwise([0, *boundaries])):
            raise times.create_error("the boundaries must be positive and increasing.")
        return {"epochs": tuple(boundaries)}
    if match := re.search(r"\{(.*)\}", skyline.value):
        return {"epochs": tuple(sorted(set(skyline.parse_numbers(match[1])) - {0}))}
    if skyline.first_letter != "P":
        return {"epoch_count": DEFAULT_EPOCH_COUNT}
    count_text, duration_text, *_ = *skyline.argument.split(":"), ""
    segment_count = skyline.parse_integers(count_text)[0]
    segment_duration = (
        skyline.parse_numbers(duration_text)[0] if re.match(r"\s*[-+.\d]", duration_text) else 0
    )
    if segment_duration and 1 < segment_count <= MAX_SEGMENT_COUNT:
        return {
            "epochs": tuple(float(f"{index * segment_duration:.12g}") for index in range(1, segment_count))
        }
    return {"epoch_count": segment_count}


def _parse_skyline_model(setting: Setting, structure: StructureParser) -> str | None:
    """Return the value of --vary, or None if nothing varies. As in MIGRATE, the last entry repeats."""
    entries = re.sub(r"[\s,;{}]", "", setting.value.lower())
    matrix_size = structure.population_count
    if "g" in entries:
        raise setting.create_error(
            "g requests a feature that phydeme does not support: population growth. Write * or c."
        )
    if not re.fullmatch(r"[*c0]+", entries) or (len(entries) > matrix_size**2 and len(set(entries)) > 1):
        raise setting.create_error(
            f"give a matrix of {matrix_size**2} entries: * to vary, and c or 0 to stay constant."
        )
    entries = entries.replace("c", "0")
    entries = entries.ljust(matrix_size**2, entries[-1])[: matrix_size**2]
    diagonal = set(entries[:: matrix_size + 1])
    off_diagonal = {entry for index, entry in enumerate(entries) if index % (matrix_size + 1)}
    if "*" not in entries:
        return None
    if "0" not in entries:
        return "both"
    if len(diagonal) == len(off_diagonal) == 1:
        return "sizes" if diagonal == {"*"} else "migration"
    return structure.format_matrix(
        [list(entries[row_index * matrix_size :][:matrix_size]) for row_index in range(matrix_size)]
    )


def parse_dates(settings: Settings) -> dict[str, Any]:
    dates = settings.get_last("tipdate-file")
    if not dates.is_enabled:
        return {}
    options: dict[str, Any] = {"dates": dates.resolve_path(dates.argument or "datefile")}
    rate_setting = max(
        (settings.get_last(f"mutationrate-per-{unit}", "1") for unit in ("generation", "year")),
        key=lambda setting: setting.line or 0,
    )
    generation_setting = settings.get_last("generation-per-year", "1")
    rates = set(rate_setting.parse_numbers()) - {0} or {1.0}
    generations_per_year = generation_setting.parse_numbers()[0]
    if not generations_per_year:
        raise generation_setting.create_error("the value must be positive.")
    if rates == {1} and generations_per_year == 1:
        return options | {"date_unit": "mutations"}
    if len(rates) > 1 or max(rates) >= 1:
        raise rate_setting.create_error(
            "give one rate below 1 for all loci, and their relative rates with mutation=OWN."
        )
    mutation_rate = rates.pop()
    if rate_setting.key.endswith("year") and settings.is_version_6:
        mutation_rate /= generations_per_year
    elif rate_setting.key.endswith("year") and generations_per_year != 1:
        settings.notes.append(
            "Before version 6.1, MIGRATE multiplies dates by generation-per-year and by "
            "mutationrate-per-year. So that rate is taken as one per generation."
        )
    return options | {
        "date_unit": "years",
        "mutation_rate": mutation_rate,
        "generation_time": 1 / generations_per_year,
    }
