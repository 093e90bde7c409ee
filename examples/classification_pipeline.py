"""Prune, select, project and classify, with every step fitted inside the cross-validation.

One class in ten is positive, and the label lies along a direction of little variance. The
components that hold most of the variance know nothing about it, so k is chosen by the score.
"""

from functools import partial

import numpy as np
from sklearn.base import clone
from sklearn.feature_selection import SelectKBest, mutual_info_classif
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold, train_test_split
from sklearn.pipeline import Pipeline

from gpupca import PCA, CorrelationPruner

rng = np.random.default_rng(0)
rows = 2000
y = rng.random(rows) < 0.1
# Twelve sensors follow three strong factors; the label nudges them along a fourth, weak axis.
axes = np.linalg.qr(rng.standard_normal((12, 4)))[0].T
factors = np.column_stack([rng.normal(0, [6, 5, 4], (rows, 3)), 4.0 * y])
sensors = factors @ axes + rng.standard_normal((rows, 12))
twins = sensors[:, :4] + 0.01 * rng.standard_normal((rows, 4))
X = np.column_stack([sensors, twins, rng.normal(0, 0.5, (rows, 4))])
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

pipeline = Pipeline(
    [
        ("prune", CorrelationPruner(threshold=0.99)),
        ("select", SelectKBest(partial(mutual_info_classif, random_state=0), k=12)),
        ("pca", PCA()),
        ("classify", LogisticRegression(class_weight="balanced")),
    ]
)
# Accuracy would give 90% to a model that always says no; average precision gives it 10%.
search = GridSearchCV(
    pipeline,
    {"pca__n_components": [2, 3, 4, 6, 8]},
    scoring="average_precision",
    cv=StratifiedKFold(3, shuffle=True, random_state=0),
).fit(X_train, y_train)

kept = search.best_estimator_["prune"].get_support().sum()
print(f"Pruning keeps {kept} of {X.shape[1]} columns")
by_variance = clone(pipeline).set_params(pca__n_components=0.75).fit(X_train, y_train)
for rule, model in [
    ("75% of the variance", by_variance),
    ("cross-validation", search.best_estimator_),
]:
    precision = search.scorer_(model, X_test, y_test)
    print(f"k = {model['pca'].n_components_} by {rule}: average precision {precision:.2f}")
