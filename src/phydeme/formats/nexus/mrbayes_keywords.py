"""MrBayes' command names and option keys, and the expansion of their abbreviations."""

from phydeme.errors import InputError
from phydeme.formats.nexus.tokens import expand_abbreviation
from phydeme.formats.text.decoding import format_excerpt

# Commands that change the data or the model.
SETTING_COMMANDS = ("lset", "prset", "exclude", "delete", "unlink", "ctype", "execute")
# Output, sampler tuning, and definitions that take effect only through a setting.
_OTHER_COMMANDS = """about acknowledgments calibrate charset charstat citations compareref comparetree
    constraint databreaks disclaimer help include link log manual mcmc mcmcp outgroup pairs partition plot
    propset quit report restore set showbeagle showmatrix showmcmctrees showmodel showmoves showparams
    showusertrees speciespartition ss ssp startvals sump sumss sumt taxastat taxset usertree version"""
COMMANDS = (*SETTING_COMMANDS, *_OTHER_COMMANDS.split())

_BURN_IN_KEYS = "relburnin burnin burninfrac filename nruns"
_MCMC_KEYS = f"""{_BURN_IN_KEYS} seed swapseed runidseed ngen nchains temp reweight swapfreq nswaps
    samplefreq printfreq
    printall printmax mcmcdiagn diagnfreq diagnstat minpartfreq allchains allcomps stoprule stopval savetrees
    checkpoint checkfreq startparams starttree startingtrees nperts data ordertaxa append autotune tunefreq
    savebrlens swapadjacent redirect pbf pbfinitburnin pbfsamplefreq pbfsampletime pbfsampleburnin"""
_STEPPING_STONE_KEYS = f"{_MCMC_KEYS} alpha burninss nsteps fromprior"
_LINK_KEYS = (
    """tratio revmat statefreq shape pinvar aamodel brlens ratemultiplier topology omega correlation
    switchrates speciationrate extinctionrate fossilizationrate popsize growthrate cpprate cppmultdev
    cppevents tk02var tk02branchrates igrvar igrbranchrates bmvar bmbranchrates ibrvar ibrbranchlens mixedvar
    mixedbrchrates""",
    "mixturerates wnvar wnbranchrates ilnvar ilnbranchlens ilnbranchrates browncorr",
)
# For each command: the keys of MrBayes 3.2.7, and the keys that only other versions have.
_KEYS_BY_COMMAND = {
    "lset": (
        """applyto nucmodel nst aamodel code ploidy rates ngammacat nlnormcat nmixtcat nbetacat omegavar
        covarion coding parsmodel usegibbs gibbsfreq augment""",
        "statefreqmodel statefrmod",
    ),
    "prset": (
        """applyto tratiopr revmatpr revratepr aamodelpr aarevmatpr statefreqpr shapepr pinvarpr
        symdirihyperpr topologypr brlenspr ratepr seqerror omegapr ny98omega1pr ny98omega3pr m3omegapr
        codoncatfreqs ratecorrpr covswitchpr treeagepr speciationpr extinctionpr fossilizationpr samplestrat
        sampleprob popsizepr popvarpr growthpr calwaitpr nodeagepr clockratepr clockvarpr cppratepr
        cppmultdevpr tk02varpr igrvarpr bmvarpr ibrvarpr mixedvarpr generatepr browncorrpr brownscalepr""",
        "m10betapr m10gammapr treeheightpr thetapr wnvarpr ilnvarpr rootfreqpr",
    ),
    "link": _LINK_KEYS,
    "unlink": _LINK_KEYS,
    "set": (
        """autoclose autoreplace dir nowarnings partition precision quitonerror scientific seed
        speciespartition swapseed npthreads userlevel usebeagle beagledevice beagleresource beagleprecision
        beaglescaling beaglesse beagleopenmp beaglethreads beaglethreadcount beaglefloattips beaglefreq""",
        "ordertaxa",
    ),
    "report": ("applyto tratio revmat ratemult tree ancstates siterates possel siteomega", ""),
    "mcmc": (_MCMC_KEYS, ""),
    "mcmcp": (_MCMC_KEYS, ""),
    "ss": (_STEPPING_STONE_KEYS, ""),
    "ssp": (_STEPPING_STONE_KEYS, ""),
    "sumt": (
        f"""{_BURN_IN_KEYS} outputname ntrees minpartfreq contype conformat calctreeprobs showtreeprobs
        savebrparams minbrparamfreq hpd table summary consensus ordertaxa pfile autocomplete""",
        "displaygeq printbrlens brlensgeq tfile",
    ),
    "sump": (
        f"{_BURN_IN_KEYS} outputname hpd minprob printtofile plot table allruns autocomplete",
        "marglike pfile",
    ),
}


def expand_key(token: str, command: str) -> str:
    """Return the option key of `command` that `token` abbreviates. Keys of MrBayes 3.2.7 take precedence."""
    keys, other_version_keys = (text.split() for text in _KEYS_BY_COMMAND[command])
    if key := expand_abbreviation(token, keys) or expand_abbreviation(token, keys + other_version_keys):
        return key
    raise InputError(
        f"{format_excerpt(token)} is not an option of {command}, or is an ambiguous abbreviation. "
        "Correct it, or add the ';' that may be missing before it."
    )
