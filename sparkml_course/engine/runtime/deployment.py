"""This module tells what kind of session a fit runs in, and how many task slots it has."""

from pyspark.sql import SparkSession

from sparkml_course.engine.runtime.internals import optional_internals


def is_connect(spark: SparkSession) -> bool:
    """Return whether this is a Spark Connect session, which has no `SparkContext`."""
    return not hasattr(type(spark), "sparkContext")


def is_enabled(spark: SparkSession, setting: str) -> bool:
    """Return whether a Boolean setting is on. One that is unset counts as off."""
    return str(spark.conf.get(setting, "false")).lower() == "true"


def driver_hosts(spark: SparkSession) -> tuple[str, str]:
    """Return the host at which a classic driver listens, and the one that executors connect to."""
    host = str(spark.conf.get("spark.driver.host"))
    return spark.conf.get("spark.driver.bindAddress", None) or host, host


def registered_slots(spark: SparkSession) -> int:
    """Return the number of slots that Spark checks a barrier stage against, or 0 if unknown."""
    with optional_internals("count the task slots"):
        context = spark.sparkContext._jsc.sc()
        profile = context.resourceProfileManager().defaultResourceProfile()
        return context.maxNumConcurrentTasks(profile)
    return 0


def count_slots(spark: SparkSession) -> int | None:
    """Return how many tasks run at once, or None under Spark Connect and dynamic allocation."""
    if is_connect(spark) or is_enabled(spark, "spark.dynamicAllocation.enabled"):
        return None
    if not registered_slots(spark):
        return None  # until there are executors, Spark's parallelism is only a guess
    task_cpus = int(str(spark.conf.get("spark.task.cpus", "1")))
    return max(1, spark.sparkContext.defaultParallelism // task_cpus)
