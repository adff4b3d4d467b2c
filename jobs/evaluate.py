"""spark-submit jobs/evaluate.py --help"""

import sys

from sparkml_course.workflow.command import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
