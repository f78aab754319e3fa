from anetools.cli import main

main()
