"""optuna_peer.py PORT ORDER: runs Optuna's TPE, and asks the port for each loss."""

import json
import socket
import statistics
import sys
import time

import optuna

optuna.logging.set_verbosity(optuna.logging.WARNING)
order = json.loads(sys.argv[2])


def suggest(trial, name, dimension):
    if "choices" in dimension:
        return trial.suggest_categorical(name, dimension["choices"])
    draw = trial.suggest_int if dimension.get("is_whole") else trial.suggest_float
    return draw(name, dimension["min"], dimension["max"], log=dimension.get("log", False))


best, times = [], []
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as connection, connection.makefile() as answers:
    for seed in range(order["seeds"]):
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
        for _ in range(order["trials"]):
            started = time.thread_time()
            trial = study.ask()
            params = {name: suggest(trial, name, dimension) for name, dimension in order["space"].items()}
            times.append(time.thread_time() - started)
            connection.sendall(json.dumps(params).encode())
            study.tell(trial, float(answers.readline()))
        best.append(study.best_value)
print(json.dumps({"best": best, "seconds": statistics.median(times[-20:])}))
