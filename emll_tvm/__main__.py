from emll_tvm.cli.main import main

main(prog_name="emll-tvm")
