# Prints the results of backbone and vegan: Rscript migrating.R SENATE.mtx FINCHES.mtx
files <- commandArgs(trailingOnly = TRUE)
read_matrix <- function(file) as.matrix(Matrix::readMM(file)) * 1
senate <- read_matrix(files[1])
finches <- read_matrix(files[2])

print_edges <- function(...) {
  signs <- backbone::backbone_from_projection(senate, alpha = 0.05, signed = TRUE, ...)
  cat(sum(signs > 0) / 2, sum(signs < 0) / 2, "\n")
}
print_edges(model = "sdsm", mtc = "holm", missing_as_zero = TRUE)
print_edges(model = "sdsm", mtc = "none", missing_as_zero = TRUE)
print_edges(model = "sdsm", mtc = "none")
print_edges(model = "fixedrow", mtc = "holm", missing_as_zero = TRUE)

# vegan's rows are sites, and its strata are groups of rows.
set.seed(0)
sum_squared_counts <- function(sites) sum(crossprod(sites)^2)
model <- vegan::nullmodel(t(finches), "curveball")
samples <- simulate(model, nsim = 9999, burnin = 1000, thin = 100)
null <- apply(samples, 3, sum_squared_counts)
cat(mean(null), sd(null), "\n")
