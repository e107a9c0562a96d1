"""scikit-learn's estimators as skl2onnx exports them, against ONNX Runtime."""

from importlib import import_module

import numpy as np
import pytest

from tests.helpers import assert_close, normal, ort_model, run_model

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore")]

X, FRESH = normal(90, 4), normal(25, 4)
SIGNAL = X @ [1, -2, 0.5, 0]
TARGETS = {
    "two classes": (SIGNAL > 0).astype(np.int64),
    "three names": np.array(["low", "mid", "high"])[np.digitize(SIGNAL, [-1, 1])],
}
FEW = {"n_estimators": 7}

CLASSIFIERS = [
    ("tree.DecisionTreeClassifier", {}),
    ("ensemble.RandomForestClassifier", FEW),
    ("ensemble.ExtraTreesClassifier", FEW),
    ("ensemble.GradientBoostingClassifier", FEW),
    ("ensemble.HistGradientBoostingClassifier", {"max_iter": 5}),
    ("ensemble.AdaBoostClassifier", FEW),
    ("ensemble.BaggingClassifier", FEW),
    ("linear_model.LogisticRegression", {}),
    ("linear_model.RidgeClassifier", {}),
    ("linear_model.SGDClassifier", {"loss": "log_loss"}),
    ("svm.LinearSVC", {}),
    *(("svm.SVC", {"kernel": kernel}) for kernel in ("linear", "poly", "rbf", "sigmoid")),
    ("svm.SVC", {"probability": True}),
    ("svm.NuSVC", {"probability": True, "nu": 0.3}),
    ("naive_bayes.GaussianNB", {}),
    ("neighbors.KNeighborsClassifier", {}),
    ("neural_network.MLPClassifier", {"max_iter": 20}),
    ("discriminant_analysis.LinearDiscriminantAnalysis", {}),
]
OTHERS = [
    ("tree.DecisionTreeRegressor", {}),
    ("ensemble.RandomForestRegressor", FEW),
    ("ensemble.GradientBoostingRegressor", FEW),
    ("ensemble.HistGradientBoostingRegressor", {"max_iter": 5}),
    ("ensemble.AdaBoostRegressor", FEW),
    ("ensemble.IsolationForest", {"n_estimators": 3}),
    ("linear_model.LinearRegression", {}),
    ("svm.SVR", {}),
    ("svm.LinearSVR", {}),
    ("svm.OneClassSVM", {}),
    ("neighbors.KNeighborsRegressor", {}),
    ("cluster.KMeans", {"n_clusters": 3}),
    ("mixture.GaussianMixture", {"n_components": 2}),
    ("decomposition.PCA", {"n_components": 2}),
    ("feature_selection.VarianceThreshold", {}),
    ("impute.SimpleImputer", {}),
    ("preprocessing.StandardScaler", {}),
    ("preprocessing.RobustScaler", {}),
    ("preprocessing.MinMaxScaler", {}),
    ("preprocessing.Binarizer", {}),
    ("preprocessing.PolynomialFeatures", {}),
    ("preprocessing.KBinsDiscretizer", {"encode": "onehot-dense"}),
    *(("preprocessing.Normalizer", {"norm": norm}) for norm in ("l1", "l2", "max")),
]
SENTENCES = np.array(["The cat sat on the mat.", "A dog, a cat!", "", "mat 42 dog dog"], object)
CATEGORIES = np.array([["red", "s"], ["green", "m"], ["red", "l"]], object)
ON_OTHER_DATA = [
    ("preprocessing.OneHotEncoder", {"handle_unknown": "ignore"}, CATEGORIES),
    ("preprocessing.OneHotEncoder", {"drop": "first"}, np.array([[3, 1], [5, 1], [4, 2]])),
    ("preprocessing.OrdinalEncoder", {}, CATEGORIES),
    ("feature_extraction.text.CountVectorizer", {"ngram_range": (1, 2)}, SENTENCES),
    ("feature_extraction.text.TfidfVectorizer", {"stop_words": ["the"]}, SENTENCES),
]


def fitted(path, settings, *data):
    module, _, name = path.rpartition(".")
    estimator = getattr(import_module(f"sklearn.{module}"), name)(**settings)
    if "random_state" in estimator.get_params():
        estimator.set_params(random_state=0)
    return estimator.fit(*data)


def check(estimator, x, **options):
    from skl2onnx import to_onnx

    proto = to_onnx(estimator, x, target_opset={"": 18, "ai.onnx.ml": 3}, options=options or None)
    results = map(as_table, run_model(proto, {"X": x}))
    assert_close(list(results), list(map(as_table, ort_model(proto, {"X": x}))))


def as_table(result):
    """ZipMap's dicts as their keys and an array, which can be compared with a tolerance."""
    if not isinstance(result, list):
        return result
    keys = sorted(result[0])
    return [keys, np.array([[row[key] for key in keys] for row in result])]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("path", "settings"), CLASSIFIERS, ids=str)
def test_classifiers(path, settings, target):
    check(fitted(path, settings, X, TARGETS[target]), FRESH)


@pytest.mark.parametrize(("path", "settings"), OTHERS, ids=str)
def test_regressors_and_transformers(path, settings):
    check(fitted(path, settings, X, SIGNAL), FRESH)


@pytest.mark.parametrize(
    ("path", "settings", "x"), ON_OTHER_DATA, ids=[r[0] for r in ON_OTHER_DATA]
)
def test_categories_and_text(path, settings, x):
    check(fitted(path, settings, x), x, **({"locale": "C"} if x is SENTENCES else {}))
