"""The tests of ONNX's back-end suite that Dropforge fails, and why."""

from typing import NamedTuple


class Failure(NamedTuple):
    reason: str
    message: str
    """A part of the error's text."""
    tests: str


FAILURES = [
    Failure(
        "Ops on text are left out.",
        "unsupported op",
        """
        test_regex_full_match_basic test_regex_full_match_email_domain test_regex_full_match_empty
        test_string_concat test_string_concat_broadcasting test_string_concat_empty_string
        test_string_concat_utf8 test_string_concat_zero_dimensional test_string_split_basic
        test_string_split_consecutive_delimiters test_string_split_empty_string_delimiter
        test_string_split_empty_tensor test_string_split_maxsplit test_string_split_no_delimiter
        test_strnorm_model_monday_casesensintive_lower
        test_strnorm_model_monday_casesensintive_nochangecase
        test_strnorm_model_monday_casesensintive_upper test_strnorm_model_monday_empty_output
        test_strnorm_model_monday_insensintive_upper_twodim
        test_strnorm_model_nostopwords_nochangecase
        test_strnormalizer_export_monday_casesensintive_lower
        test_strnormalizer_export_monday_casesensintive_nochangecase
        test_strnormalizer_export_monday_casesensintive_upper
        test_strnormalizer_export_monday_empty_output
        test_strnormalizer_export_monday_insensintive_upper_twodim
        test_strnormalizer_nostopwords_nochangecase test_tfidfvectorizer_tf_batch_onlybigrams_skip0
        test_tfidfvectorizer_tf_batch_onlybigrams_skip5
        test_tfidfvectorizer_tf_batch_uniandbigrams_skip5 test_tfidfvectorizer_tf_only_bigrams_skip0
        test_tfidfvectorizer_tf_onlybigrams_levelempty test_tfidfvectorizer_tf_onlybigrams_skip5
        test_tfidfvectorizer_tf_uniandbigrams_skip5
        """,
    ),
    Failure(
        "So are tensors of strings.",
        "the element type string is not supported",
        """
        test_equal_string test_equal_string_broadcast
        """,
    ),
    Failure(
        "Image decoding is left out.",
        "unsupported op",
        """
        test_image_decoder_decode_bmp_rgb test_image_decoder_decode_jpeg2k_rgb
        test_image_decoder_decode_jpeg_bgr test_image_decoder_decode_jpeg_grayscale
        test_image_decoder_decode_jpeg_rgb test_image_decoder_decode_png_rgb
        test_image_decoder_decode_pnm_rgb test_image_decoder_decode_tiff_rgb
        test_image_decoder_decode_webp_rgb
        """,
    ),
    Failure(
        "The domain ai.onnx.ml is left out.",
        "unsupported op",
        """
        test_ai_onnx_ml_array_feature_extractor test_ai_onnx_ml_binarizer
        test_ai_onnx_ml_label_encoder_string_int test_ai_onnx_ml_label_encoder_string_int_no_default
        test_ai_onnx_ml_label_encoder_tensor_mapping
        test_ai_onnx_ml_label_encoder_tensor_value_only_mapping
        test_ai_onnx_ml_tree_ensemble_set_membership test_ai_onnx_ml_tree_ensemble_single_tree
        """,
    ),
    Failure(
        "ONNX's preview of training is left out, since --loss and --optimizer do that job.",
        "unsupported op",
        """
        test_adagrad test_adagrad_multiple test_adam test_adam_multiple test_gradient_of_add
        test_gradient_of_add_and_mul test_momentum test_momentum_multiple test_nesterov_momentum
        """,
    ),
    Failure(
        "They expect NumPy's generator, which the specification does not ask for. test_dropout.py"
        " and test_random.py test the same ops against their distributions.",
        "Not equal",
        """
        test_bernoulli test_bernoulli_double test_bernoulli_double_expanded test_bernoulli_expanded
        test_bernoulli_seed test_bernoulli_seed_expanded test_training_dropout
        test_training_dropout_default test_training_dropout_default_mask test_training_dropout_mask
        """,
    ),
    Failure(
        "They align corners to a fractional length. The specification, PyTorch and ONNX Runtime "
        "use the result's, and test_layers.py compares with the last.",
        "Not equal",
        """
        test_resize_downsample_scales_cubic_align_corners
        test_resize_downsample_scales_linear_align_corners
        """,
    ),
    Failure(
        "They apply softcap after the mask, which lets masked keys take part. ONNX Runtime "
        "applies it before, and test_layers.py compares with that.",
        "Not equal",
        """
        test_attention_3d_with_past_and_present_qk_matmul_softcap
        test_attention_4d_with_qk_matmul_softcap
        """,
    ),
    Failure(
        "They let the result wrap around, where the specification says that it saturates.",
        "Not equal",
        """
        test_qlinearmatmul_2D_int8_float16 test_qlinearmatmul_2D_int8_float32
        test_qlinearmatmul_3D_int8_float16 test_qlinearmatmul_3D_int8_float32
        """,
    ),
    Failure(
        "It reads the indices as if there were no output_shape. They come from a MaxPool of a "
        "tensor of that shape, which is how PyTorch and ONNX Runtime read them.",
        "Not equal",
        """
        test_maxunpool_export_with_output_shape
        """,
    ),
    Failure(
        "They expect 1.9e-7, which is float32's rounding in NumPy's FFT, where the exact result "
        "is 0.",
        "Not equal",
        """
        test_dft_inverse test_dft_inverse_opset19
        """,
    ),
    Failure(
        "ONNX's runner cannot compare a sequence that holds a scalar. test_backend.py checks a "
        "loop "
        "of the same kind.",
        "Unable to compare",
        "test_loop16_seq_none",
    ),
]
