from deap import tools
from sklearn.svm import SVC

from evometric import register_baseline, register_crossover

register_crossover("two_point", tools.cxTwoPoint)


@register_baseline("svm")
def build_svm(C=1.0):
    return SVC(C=C)
