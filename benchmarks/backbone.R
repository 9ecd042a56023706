# Times R's backbone on a Matrix Market file: Rscript backbone.R FILE fdsm|sdsm
if (!requireNamespace("backbone", quietly = TRUE)) quit(status = 3)
arguments <- commandArgs(trailingOnly = TRUE)
links <- as.matrix(Matrix::readMM(arguments[1])) * 1

time_backbone <- function(...) {
  system.time(backbone::backbone_from_projection(links, alpha = 0.05, ...))[["elapsed"]]
}

if (arguments[2] == "fdsm") {
  # The difference of two runs excludes the fixed cost.
  short_run <- time_backbone(model = "fdsm", trials = 10)
  result <- (time_backbone(model = "fdsm", trials = 110) - short_run) / 100
} else {
  result <- time_backbone(model = "sdsm", mtc = "fdr")
}
cat("\n", result, "\n")
