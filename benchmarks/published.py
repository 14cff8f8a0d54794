"""Other people's figures on the data that our studies use."""

import pandas as pd

# Scores by study and data set, drawn as lines in our figures.
SCORES = {
    ("knn", "mnist"): {"raw pixels, Grover et al.": 0.972, "NeuralSort, Grover et al.": 0.995},
    ("learning-to-rank", "mq2008"): {"RankBoost, LETOR": 0.4775, "AdaRank-NDCG, LETOR": 0.4824},
    ("energy-knapsack", "energy"): {"SPO+, Heuton and Hughes": 0.0739},
    ("generated-decisions", "degree-4"): {"degree 4: adaptive I-MLE, PyEPO": 0.0724},
    ("generated-decisions", "degree-6"): {"degree 6: SPO+, PyEPO": 0.0817},
    ("digit-sorting", "long"): {"NeuralSort, Grover et al.": 0.837},
}

# Spearman of affine models over ten folds, under the names of our methods. Projection is from Blondel et al. 2020,
# and the others from Berthet et al. 2020.
LABEL_RANKING = pd.DataFrame.from_dict(
    {
        "authorship": (0.95, 0.96, 0.76, 0.96),
        "bodyfat": (0.35, 0.36, 0.32, 0.35),
        "calhousing": (0.26, 0.26, 0.17, 0.27),
        "cold": (0.08, 0.09, 0.04, 0.09),
        "cpu": (0.53, 0.50, 0.50, 0.55),
        "diau": (0.26, 0.26, 0.25, 0.26),
        "dtt": (0.14, 0.15, 0.11, 0.15),
        "elevators": (0.80, 0.77, 0.76, 0.81),
        "fried": (1.00, 0.99, 1.00, 1.00),
        "glass": (0.88, 0.86, 0.83, 0.89),
        "heat": (0.06, 0.06, 0.03, 0.06),
        "housing": (0.76, 0.70, 0.71, 0.77),
        "iris": (0.80, 0.81, 0.70, 0.89),
        "pendigits": (0.96, 0.94, 0.96, 0.96),
        "segment": (0.95, 0.94, 0.93, 0.95),
        "spo": (0.18, 0.18, 0.18, 0.18),
        "stock": (0.78, 0.75, 0.63, 0.82),
        "vehicle": (0.89, 0.84, 0.79, 0.88),
        "vowel": (0.74, 0.73, 0.74, 0.76),
        "wine": (0.95, 0.96, 0.86, 0.96),
        "wisconsin": (0.78, 0.77, 0.75, 0.79),
    },
    orient="index",
    columns=["fenchel-young", "no-solver", "blackbox", "projection"],
)
