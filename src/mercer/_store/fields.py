"""What a model file holds for each class, beside its constructor's parameters.

These names are part of the file format. To change one, raise the version and add a migration. A
new field needs neither if a model that lacks it behaves as it did before.
"""

_INPUT = {"n_features_in_": "??int=features", "feature_names_in_": "??array[features]"}
_FUNCTION = _INPUT | {"kernel_": "Kernel", "function_": "KernelExpansion"}
_MACHINE = _FUNCTION | {"certificate_": "Certificate", "_center_rows": "index<rows[centres]"}

_SVM = _MACHINE | {
    "shape_fit_": "tuple",
    "support_": "index<rows[support]",
    "support_vectors_": "patterns",
    "dual_coef_": "real[others, support]",
    "n_support_": "index[groups]",
    "intercept_": "dense[width]",
    "n_iter_": "ints[*outputs]",
    "margin_": "floats[*outputs]",
    "slack_": "floats",
}
_SVC = _SVM | {
    "classes_": "array[classes]",
    "class_weight_": "positive[classes]",
    "pairs_": "array[width, 2]",
    "n_iter_": "ints[width]",
    "_ranks": "index<classes[classes]",
    "_sigmoids": "?dense[width, 2]",
    "_costs": "??positive[classes]",
}
_NEIGHBORS = _INPUT | {
    "effective_metric_": "any",
    "effective_metric_params_": "dict",
    "n_samples_fit_": "int=rows",
    "_weights": "positive[distinct]",
    "_X": "patterns[distinct, *pattern]",
    "_idle": "patterns[idle, *pattern]",
    "_rows": "index<rows[distinct]",
    "_owner": "owner<distinct[rows]",
    "_row_weights": "??dense[rows]",
    "loo_errors_": "??dense[_]",
}

FIELDS: dict[str, dict[str, str]] = {
    "SVC": _SVC,
    "NuSVC": _SVC,
    "SVR": _SVM,
    "NuSVR": _SVM,
    "OneClassSVM": _SVM | {"offset_": "dense[1]"},
    "KernelRidge": _MACHINE
    | {
        "X_fit_": "patterns[fitted, *_]",
        "dual_coef_": "dense[fitted, *outputs]",
        "intercept_": "dense[*outputs]",
        "_alphas": "dense[width]",
        "_weights": "?positive[centres]",
        "_scale": "??dense[width]",
    },
    "KernelLogisticRegression": _MACHINE | {"classes_": "array[classes]"},
    "RepresenterRegressor": _MACHINE,
    "RBFNetworkRegressor": _MACHINE | {"centers_": "patterns[centres, features]"},
    "RBFNetworkClassifier": _MACHINE
    | {"centers_": "patterns[centres, features]", "classes_": "array[classes]"},
    "KernelPCA": _MACHINE
    | {
        "X_fit_": "patterns[fitted, *_]",
        "eigenvalues_": "dense[width]",
        "eigenvectors_": "dense[fitted, width]",
        "explained_variance_ratio_": "dense[width]",
        "gamma_": "any",
        "X_transformed_fit_": "??dense[fitted, width]",
        "dual_coef_": "??dense[fitted, features]",
        "_shares": "positive[centres]",
        "_inverse": "?KernelExpansion",
    },
    "Nystroem": _FUNCTION
    | {
        "components_": "patterns[centres, *_]",
        "component_indices_": "?index<rows[centres]",
        "normalization_": "dense[centres, width]",
    },
    "RandomFourierFeatures": _INPUT
    | {
        "kernel_": "Kernel",
        "random_weights_": "dense[features, width]",
        "random_offset_": "dense[width]",
        "_origin": "dense[features]",
    },
    "KNeighborsRegressor": _NEIGHBORS | {"_y": "dense[distinct, *_]"},
    "KNeighborsClassifier": _NEIGHBORS
    | {"_y": "index[distinct, _]", "classes_": "any", "outputs_2d_": "bool"},
    "NadarayaWatson": _INPUT
    | {
        "n_features_in_": "int=features",
        "bandwidth_": "positive[features]",
        "loo_error_": "??floats[]",
        "_weights": "positive[distinct]",
        "_X": "dense[distinct, features]",
        "_y": "dense[distinct, *_]",
        "_owner": "owner<distinct[rows]",
        "_rows": "index<rows[distinct]",
        "_shares": "dense[rows]",
        "_row_weights": "??dense[rows]",
    },
    "KernelSearchCV": {
        "cv_results_": "dict",
        "param_grid_": "any",
        "n_splits_": "int",
        "multimetric_": "bool",
        "best_index_": "??int",
        "best_params_": "??dict",
        "best_score_": "??floats[]",
        "best_estimator_": "??BaseEstimator",
        "refit_time_": "??floats[]",
        "feature_names_in_": "??array[_]",
    },
    "KernelExpansion": {
        "kernel": "Kernel",
        "centers": "patterns[centres, *_]",
        "coef": "real[centres, *outputs]",
        "intercept": "dense[*outputs]",
    },
    "Certificate": {
        "converged": "bool",
        "reason": "str",
        "primal": "floats[]",
        "dual": "floats[]",
        "duality_gap": "?floats[]",
        "kkt_violation": "floats[]",
        "n_iter": "int",
    },
    "Column": {
        "name": "str",
        "kind": "str",
        "reason": "str",
        "fill": "dense[]",
        "mean": "dense[]",
        "scale": "positive[]",
        "categories": "list",
        "encoded": "int",
    },
    "ColumnCoder": {"columns": "list", "missing": "tuple"},
    "SparseCoder": {"width": "int=width", "used": "index<width[used]", "scales": "dense[used]"},
    "Target": {
        "name": "str",
        "labels": "?array[_]",
        "mean": "dense[]",
        "scale": "positive[]",
        "missing": "tuple",
    },
    "TableModel": {
        "coder": "Coder",
        "target": "Target",
        "estimator": "BaseEstimator",
        "summary": "dict",
        "rows": "index[trained]",
        "cited": "index[cited]",
        "examples": "table[cited, _]",
        "errors": "dense[_]",
    },
}
