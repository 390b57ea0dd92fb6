from cliplake.cli import main

main()
