"""Run the predict job. `spark-submit jobs/predict.py --help` lists its options."""

import sys

from sparkml_course.workflow.command import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
