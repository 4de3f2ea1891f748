"""scikit-learn and SciPy through the Array API. `test_ecosystem.py` runs this as a program."""

import numpy as np
import sklearn
from oracle import check, sample
from scipy import cluster, fft, integrate, special, stats
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.metrics import accuracy_score, r2_score
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import StandardScaler

import ndfuse as nd


def principal_components(xp, x, labels):
    models = [PCA(3, svd_solver=solver).fit(x) for solver in ("full", "covariance_eigh")]
    return [(model.components_, model.inverse_transform(model.transform(x))) for model in models]


def ridge(xp, x, labels):
    y = x[:, 0] - 2 * x[:, 1] + labels
    model = Ridge(solver="svd").fit(x, y)
    assert r2_score(y, model.predict(x)) > 0.9
    return model.coef_, model.predict(x)


def discriminant(xp, x, labels):
    model = LinearDiscriminantAnalysis().fit(x, labels)
    assert accuracy_score(labels, model.predict(x)) > 0.9
    return model.predict(x), model.predict_proba(x), abs(model.transform(x))


def scaler(xp, x, labels):
    model = StandardScaler().fit(x)
    return model.scale_, model.transform(x)


def mixture(xp, x, labels):
    model = GaussianMixture(3, init_params="random_from_data", random_state=0, tol=0.1).fit(x)
    return model.means_, model.covariances_, model.predict(x), model.score_samples(x)


def scipy_functions(xp, x, labels):
    return (
        special.logsumexp(x, axis=1),
        special.softmax(x, axis=1),
        special.erf(x),
        special.gammaln(abs(x) + 1),
        fft.rfft(x, axis=0),
        fft.dct(x),
        stats.zscore(x),
        stats.skew(x),
        stats.ttest_ind(x[:, 0], x[:, 1]).statistic,
        stats.pearsonr(x[:, 0], x[:, 1]).statistic,
        integrate.trapezoid(x),
        cluster.vq.whiten(x),
    )


if __name__ == "__main__":
    sklearn.set_config(array_api_dispatch=True)
    for mode, rows in (("auto", 90), ("auto", 5001), ("eager", 5001)):
        classes = np.arange(rows) % 3
        points = sample((rows, 8)) + 3 * sample((3, 8), seed=1)[classes]
        for program in (
            principal_components,
            ridge,
            discriminant,
            scaler,
            mixture,
            scipy_functions,
        ):
            with nd.config(mode=mode):
                check(program, points, classes, tolerance=1e-9)
