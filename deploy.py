"""pyinfra inventory/hosts.py deploy.py [--dry]"""

from tuning import tune

tune()
