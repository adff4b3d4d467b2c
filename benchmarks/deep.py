"""This benchmark fits a convolutional network to Fashion-MNIST, beside a plain PyTorch loop."""

from functools import partial
from typing import Any

import numpy as np
import torch
from pyspark.sql import SparkSession

from benchmarks import public
from benchmarks.report import header, row, timed
from sparkml_course.deep import DeepClassifier
from tests.support import frame

EPOCHS, BATCH_ROWS = 8, 64


def _plain_loop(module: Any, x: Any, y: Any) -> None:
    optimizer = torch.optim.Adam(module.parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(y)).split(BATCH_ROWS):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(module(x[batch]), y[batch]).backward()
            optimizer.step()
        schedule.step()


def compare_deep(spark: SparkSession) -> None:
    images, labels = (table := public.fashion()).x, table.y
    (x, test_x), (y, test_y) = np.split(images, [60_000]), np.split(labels, [60_000])
    train, test = frame(spark, x, y).cache(), frame(spark, test_x, test_y)
    train.count()
    estimator = DeepClassifier(inputShape=[1, 28, 28], maxIter=EPOCHS, batchSize=BATCH_ROWS)
    estimator.copy().setParams(maxIter=1, execution="barrier").fit(train.sample(0.2))
    header("By", "Seconds", "Rows a second", "Held-out accuracy")
    seconds, model = timed(partial(estimator.fit, train))
    rows = len(y) * len(model.lossHistory)
    row(
        f"ours ({model.fitReport.execution})",
        f"{seconds:.1f}",
        f"{rows / seconds:,.0f}",
        f"{model.evaluate(test).accuracy:.4f}",
    )

    torch.set_num_threads(2)
    runner = estimator._make_learner().architecture.runner(10)
    module = runner.module.to(memory_format=torch.channels_last)
    images, test_images = (
        torch.tensor((part - x.mean()) / x.std()).float().view(-1, 1, 28, 28)
        for part in (x, test_x)
    )
    seconds, _ = timed(partial(_plain_loop, module, images, torch.tensor(y).long()))
    with torch.no_grad():
        predicted = torch.cat([module(part).argmax(dim=1) for part in test_images.split(256)])
    row(
        "PyTorch, two threads",
        f"{seconds:.1f}",
        f"{len(y) * EPOCHS / seconds:,.0f}",
        f"{(predicted.numpy() == test_y).mean():.4f}",
    )
