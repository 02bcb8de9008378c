"""The study from end to end."""

from dataclasses import replace

import numpy as np

from labvigil.formats import Source
from labvigil.formats.rules import read_rules
from labvigil.results.delta_rules import RCV_CONFIDENCE, DeltaRule, reference_rules
from labvigil.results.errors import InputError
from labvigil.studies.neural_delta._bundles import FEWEST_ANALYTES, MOST_DAYS, SHARES, Bundles, thirds
from labvigil.studies.neural_delta._cells import (
    FEWEST_TO_TEST,
    FEWEST_TO_TRAIN,
    FULL,
    REPLICATES,
    USUAL,
    classic_ratios,
    run_cells,
)
from labvigil.studies.neural_delta._tables import areas, show_as_published, show_beside
from labvigil.studies.own_check import own_model
from labvigil.studies.pairs import own_pair_scores
from labvigil.studies.report import Report, measured
from labvigil.studies.request import Request

_PAPER = "“Development and characterization of neural network-based multianalyte delta checks”"
_REPLICATES_BY_PATIENT = 3
_TOO_FEW = (
    f"The neural-delta study needs pairs of draws within {MOST_DAYS} days, each with {FEWEST_ANALYTES} or more "
    f"analytes: for at least one network, {FEWEST_TO_TRAIN} to train on and {FEWEST_TO_TEST} to test on."
)


def run(request: Request, *, rules: Source | None = None) -> Report:
    report = Report("Delta checks by neural networks", _PAPER)
    classic, in_words = _classic_checks(rules, request, report)
    bundles, effort = Bundles.of(request.results), FULL if request.full else USUAL
    patient = bundles.samples.patient
    if not len(patient):
        raise InputError(_TOO_FEW)
    pairs = bundles.pairs(np.ones(len(patient), bool), request.rng(0), effort.most_pairs)
    part = thirds(len(pairs), request.rng(1))
    cells = run_cells(bundles, [pairs[part == number] for number in range(3)], request, effort, REPLICATES)
    if not (ran := [cell for cell in cells if cell.scores]):
        raise InputError(f"{_TOO_FEW} There are {len(pairs) // 2:,} in all.")

    _note_departures(report, bundles, request)
    found = report.headline["auc"] = areas(cells)
    best = max(ran, key=lambda cell: found[cell.kind.name][cell.days].value)
    report.summary.append(
        f"On simulated swaps, the best network's AUC is {measured(found[best.kind.name][best.days].value)} (published: "
        f"0.994): {best.kind.name.lower()}, {best.days} days. {len(ran)} of the {len(cells)} cells had enough pairs."
    )
    report.section(
        "As published: pairs split at random",
        f"{len(patient):,} bundles give {len(pairs) // 2:,} correct pairs from {len(set(patient[pairs.first])):,} "
        "patients (published: 481,956 from 18,886), and as many mislabelled ones. Figures are the mean ± SD of "
        f"{REPLICATES} networks. PPV assumes that 0.5% of specimens are mislabelled, and is not given where no "
        "correct test pair reached the threshold.",
        f"The classic checks are {in_words}. They see every analyte that a pair shares, in or out of the panel.",
    )
    show_as_published(report, cells, classic_ratios(bundles, pairs[part == 2], classic, request))

    part = thirds(patient.max() + 1, request.rng(2))[patient]
    parts = [bundles.pairs(part == n, request.rng(3, n), effort.most_pairs * x) for n, x in enumerate(SHARES)]
    model = own_model(request, bundles.samples.results_of(part < 2), "wrong_blood", report)
    others = {"Classic checks": classic_ratios(bundles, parts[2], classic, request)}
    others |= own_pair_scores(model, bundles.samples, parts[2], request)
    report.section(
        "On unseen patients, beside Labvigil",
        "A split by pair puts the same bundles on both sides of it. Here the patients are split 80/10/10, and donors "
        "come from the same part. The classic checks' curve scales all their limits together. Labvigil sees both "
        "whole bundles and, with history, up to five before them.",
    )
    cells = run_cells(bundles, parts, request, effort, REPLICATES if request.full else _REPLICATES_BY_PATIENT)
    show_beside(report, cells, others, patient[parts[2].first], request.rng(4))
    return report


def _classic_checks(source: Source | None, request: Request, report: Report) -> tuple[list[DeltaRule], str]:
    if source is not None:
        given = read_rules(source, request.results, request.settings)
        report.notes += given.notes
        return list(given.rules), "the delta rules that were given"
    known = reference_rules(request.results["analyte"].unique(), request.settings.catalogue)
    words = f"{RCV_CONFIDENCE:.0%} reference change values for the {len(known)} analytes whose variation is known"
    return [replace(rule, hours=np.inf) for rule in known], words


def _note_departures(report: Report, bundles: Bundles, request: Request) -> None:
    if not request.full:
        report.notes.append(
            f"A network trains on at most {USUAL.most_in_training:,} pairs, at most {USUAL.most_pairs:,} correct pairs "
            f"are used in all, and the split by patient has {_REPLICATES_BY_PATIENT} replicates. --full trains "
            f"{REPLICATES} there too, for longer and on every pair."
        )
    for kind in bundles.kinds():
        if kind.without:
            report.notes.append(
                f"The {kind.name.lower()} panel does without what is seldom reported with it here: "
                f"{', '.join(map(request.label, kind.without))}."
            )
    report.notes.append(
        f"A cell has too few pairs with under {FEWEST_TO_TRAIN} of each kind to train on, or {FEWEST_TO_TEST} to test."
    )
