"""What the page's words mean, for a reader who has not read the manual."""

# Each check has a phrase that stands beside its name, and a sentence for those who ask.
CHECKS = {
    "primal": (
        "the value",
        "Checks that the function gives the same value when it is differentiated as when it is not, and that it"
        " agrees with its reference, if it has one.",
    ),
    "mutation": (
        "stray writes",
        "Checks that the function and its rule do not write to their arguments, tangents or cotangents, unless they"
        " declare it.",
    ),
    "forward": (
        "the forward-mode derivative",
        "Checks that the forward-mode derivative (the JVP) agrees with the true slope, from finite differences or"
        " from float64.",
    ),
    "reverse": (
        "the gradient",
        "Checks that the gradient that backpropagation gives (the VJP) agrees with the true slope, from finite"
        " differences or from float64.",
    ),
    "adjoint": ("forward against reverse mode", "Checks that forward and reverse mode describe the same Jacobian."),
    "linearity": (
        "scaled directions",
        "Checks that scaling or splitting the incoming tangent or gradient scales or splits the result in the same"
        " way.",
    ),
    "chunks": (
        "batches, as under vmap",
        "Checks that a batch of directions or of inputs, as under vmap, equals a loop over them.",
    ),
    "restore": (
        "undoing in-place writes",
        "Checks that an in-place rule puts back the memory that the function overwrote. This tests the rule on an"
        " engine's storage, and not that engine's own differentiation.",
    ),
    "accumulate": (
        "adding to gradients",
        "Checks that an in-place rule adds to the gradients that it is given, and loses none.",
    ),
    "graph": (
        "shared memory",
        "Checks that arguments which share memory, overlap or refer to one another get the right derivative.",
    ),
    "layout": (
        "strided arrays",
        "Checks that transposed, strided and expanded arrays give the results of contiguous ones.",
    ),
    "repeat": (
        "calling it again",
        "Checks that a second call, or a second backward pass, gives what the first one gave.",
    ),
    "training": (
        "use in training",
        "Checks that the rule is right as training calls it: with frozen arguments, unused outputs, no_grad,"
        " accumulated gradients, autocast, checkpointing, a scaled loss and memory that was not cleared.",
    ),
    "precision": (
        "narrow dtypes",
        "Checks that the results in float32 or in 16 bits agree with float64 to within rounding.",
    ),
    "higher-order": (
        "derivatives of the derivative",
        "Checks that the second derivative, and at the deep level the third, agrees with finite differences of the"
        " one before.",
    ),
    "compiled": (
        "under a compiler",
        "Checks that the results under jax.jit or torch.compile are those of the eager code.",
    ),
}
ADDED_CHECK = ("an added check", "This check comes from another package, or from a later release of ruletest.")

SUBJECTS = {
    "rule": "the derivative that was written by hand: a custom rule, or a spec's formulas installed in the engine",
    "native": "the engine's own function and derivative, or the implementation that a spec is bound to",
}

# A result's waiver is one of these names, which a colon and the paths that it concerns may follow.
WAIVERS = {
    "kink": "The function is not smooth there, so any slope between the one-sided ones passes.",
    "tie": "More than one slope is valid at this point, so a nearby one was judged instead.",
    "symmetric": "The function is meant for symmetric matrices, so only symmetric directions were judged.",
    "surface": "The function refuses inputs with another sum, so only directions that keep the sum were judged.",
    "chance": "An error in a narrow dtype did not recur with other roundings or other random numbers.",
    "compiled": "Compiled code gave another higher derivative, so the eager one was judged.",
    "other function": "Another layout or dtype computes another function, so that one was differenced on its own.",
    "centred": "Steps so close to a special point measure only rounding, so they were taken from that point.",
    "stop_gradients": "These cuts in the graph were declared to be meant, so their values were held fixed.",
    "declared": "The model calls this declared rule, which was set aside here and is judged in a row of its own.",
    "narrow dtype": "The rule is off in float64, by less than the caller's dtype can show.",
}

# These are the words by which a cell can be found. Each has the mark that the table shows for it, and its meaning.
MARKS = {
    "fail": ("FAIL", "a number is wrong, or plain use raises an exception"),
    "error": ("ERROR", "it could not be checked, as after a crash or a timeout"),
    "unverified": ("UNVERIFIED", "nothing could verify a first derivative, so the run is no pass"),
    "known": ("known", "it fails, and is listed as a known failure"),
    "pass": ("pass", "the check ran and could have failed"),
    "warning": ("!", "a warning: the numbers are right here, but the rule is fragile"),
    "waiver": ("*", "a waiver: part of the check could not apply, as at a kink"),
    "inconclusive": ("?", "inconclusive: the numbers of some example cannot decide"),
    "skipped": ("skipped", "the rule does not offer this, or nothing could fail here"),
    "never-called": ("never called", "the package defines this rule, and nothing called it"),
    "not-run": ("\N{MIDDLE DOT}", "the check was not run"),
}
