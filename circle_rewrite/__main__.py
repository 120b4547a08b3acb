from circle_rewrite.cli import main

if __name__ == "__main__":
    main(prog_name="circle-rewrite")
